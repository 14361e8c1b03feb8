// The numerical functions that CUDA has and the C library lacks.
#pragma once

#include <stdint.h>
#include <string.h>

#include "intrinsics.h"

namespace {

template <class To, class From>
To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

}

#define DEFINE(T) \
    T min(T a, T b) { return a < b ? a : b; } \
    T max(T a, T b) { return a > b ? a : b; }
VECDSL_COMPARED(DEFINE)
#undef DEFINE

int __clz(int x) { return x ? __builtin_clz(x) : 32; }
int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
int __popc(unsigned x) { return __builtin_popcount(x); }
int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
long long __mul64hi(long long a, long long b) { return __int128(a) * b >> 64; }
unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return __uint128_t(a) * b >> 64;
}

float rsqrtf(float x) { return 1 / __builtin_sqrt(x); }
double rsqrt(double x) { return 1 / __builtin_sqrtl(x); }
unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
float __uint_as_float(unsigned x) { return same_bits<float>(x); }
int __float_as_int(float x) { return same_bits<int>(x); }
float __int_as_float(int x) { return same_bits<float>(x); }
long long __double_as_longlong(double x) { return same_bits<long long>(x); }
double __longlong_as_double(long long x) { return same_bits<double>(x); }

float vd::from_float16(unsigned short bits) {
    uint32_t shifted = (bits & 0x7fff) << 13;
    bool is_finite = (bits & 0x7c00) != 0x7c00;
    // The product moves the exponent's bias from 15 to 127, and normalizes a denormal.
    float size = is_finite ? same_bits<float>(shifted) * 0x1p112f
                           : same_bits<float>(shifted | 0x7f800000);
    return bits & 0x8000 ? -size : size;
}

unsigned short vd::to_float16(float x) {
    if (x != x) return 0x7fff;
    uint32_t sign = same_bits<uint32_t>(x) >> 16 & 0x8000;
    float size = __builtin_fabsf(x);
    if (size >= 65520) return sign | 0x7c00;
    if (size < 0x1p-14f) return sign | uint32_t(__builtin_rintf(size * 0x1p24f));
    uint32_t rebiased = same_bits<uint32_t>(size * 0x1p-112f);
    return sign | (rebiased + 0xfff + (rebiased >> 13 & 1)) >> 13;
}
