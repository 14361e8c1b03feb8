// What the runtime gives a kernel. Every kernel compiles this, so it holds only declarations.
#pragma once

struct uint3 { unsigned x, y, z; };

void __syncthreads();
int __syncthreads_or(int predicate);
void __syncwarp(unsigned mask = 0xffffffffu);
int __any_sync(unsigned mask, int predicate);

// CUDA has these overloads and no others: it neither adds nor swaps a `long long` atomically.
#define VECDSL_SHUFFLED(F) \
    F(int) F(unsigned) F(long long) F(unsigned long long) F(float) F(double)
#define VECDSL_ADDED(F) F(int) F(unsigned) F(unsigned long long) F(float) F(double)
#define VECDSL_COMPARED(F) F(int) F(unsigned) F(long long) F(unsigned long long)
#define VECDSL_SWAPPED(F) F(int) F(unsigned) F(unsigned long long)

#define VECDSL_DECLARE(T) \
    T __shfl_sync(unsigned mask, T value, int lane, int width = 32); \
    T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32); \
    T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32); \
    T __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32);
VECDSL_SHUFFLED(VECDSL_DECLARE)
#undef VECDSL_DECLARE

#define VECDSL_DECLARE(T) T atomicAdd(T *address, T value);
VECDSL_ADDED(VECDSL_DECLARE)
#undef VECDSL_DECLARE

#define VECDSL_DECLARE(T) T atomicMin(T *address, T value); T atomicMax(T *address, T value);
VECDSL_COMPARED(VECDSL_DECLARE)
#undef VECDSL_DECLARE

#define VECDSL_DECLARE(T) T atomicCAS(T *address, T expected, T value);
VECDSL_SWAPPED(VECDSL_DECLARE)
#undef VECDSL_DECLARE

#define VECDSL_DECLARE(T) T min(T, T); T max(T, T);
VECDSL_COMPARED(VECDSL_DECLARE)
#undef VECDSL_DECLARE

int __clz(int);
int __clzll(long long);
int __popc(unsigned);
int __popcll(unsigned long long);
int __mulhi(int, int);
unsigned __umulhi(unsigned, unsigned);
long long __mul64hi(long long, long long);
unsigned long long __umul64hi(unsigned long long, unsigned long long);

float rsqrtf(float);
double rsqrt(double);
unsigned __float_as_uint(float);
float __uint_as_float(unsigned);
int __float_as_int(float);
float __int_as_float(int);
long long __double_as_longlong(double);
double __longlong_as_double(long long);

namespace vd {
float from_float16(unsigned short bits);
unsigned short to_float16(float x);
}

namespace vecdsl_emulator {
// Where a compiled source lies in memory.
struct Module {
    const char *begin, *end;
    char *(*anchor)();  // From this, the symbol table gives the way to each shared array.
};
}
