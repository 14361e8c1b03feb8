// Makes CUDA C into C++. It includes no system header: those are slow to compile, and their
// macros would collide with a kernel's names.
#include "intrinsics.h"

#define __global__
#define __device__
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

// g++ does not instrument a struct that is passed to a real call, or returned from one.
#define __forceinline__ inline __attribute__((always_inline))

// All fibers run on one thread. `thread_local` is the one storage class that means "static" in a
// function and may also follow `extern`. No array can fill 64 KB, so a gap follows each.
#define __shared__ thread_local __attribute__((aligned(65536)))

extern const uint3 threadIdx, blockIdx, blockDim, gridDim;

// The C library's functions, with CUDA's overloads: `exp` of a float is `expf`.
#define VECDSL_MATH(name, floats, doubles) \
    extern "C" float name##f floats; \
    extern "C" double name doubles; \
    float name floats asm(#name "f");
#define VECDSL_1(name) VECDSL_MATH(name, (float), (double))
#define VECDSL_2(name) VECDSL_MATH(name, (float, float), (double, double))
VECDSL_1(sqrt) VECDSL_1(cbrt) VECDSL_1(erf) VECDSL_1(erfc) VECDSL_1(tgamma) VECDSL_1(lgamma)
VECDSL_1(exp) VECDSL_1(exp2) VECDSL_1(exp10) VECDSL_1(expm1)
VECDSL_1(log) VECDSL_1(log2) VECDSL_1(log10) VECDSL_1(log1p)
VECDSL_1(sin) VECDSL_1(cos) VECDSL_1(tan) VECDSL_1(asin) VECDSL_1(acos) VECDSL_1(atan)
VECDSL_1(sinh) VECDSL_1(cosh) VECDSL_1(tanh) VECDSL_1(asinh) VECDSL_1(acosh) VECDSL_1(atanh)
VECDSL_1(fabs) VECDSL_1(floor) VECDSL_1(ceil) VECDSL_1(trunc) VECDSL_1(round)
VECDSL_1(rint) VECDSL_1(nearbyint)
VECDSL_2(pow) VECDSL_2(atan2) VECDSL_2(hypot) VECDSL_2(copysign) VECDSL_2(nextafter)
VECDSL_2(fmod) VECDSL_2(remainder) VECDSL_2(fmin) VECDSL_2(fmax)
VECDSL_MATH(fma, (float, float, float), (double, double, double))
VECDSL_MATH(ldexp, (float, int), (double, int))

extern "C" int abs(int);
extern "C" long long llabs(long long);
long long abs(long long) asm("llabs");

#define VECDSL_FLOATING(T, suffix) \
    T abs(T) asm("fabs" suffix); \
    T min(T, T) asm("fmin" suffix); \
    T max(T, T) asm("fmax" suffix); \
    __forceinline__ bool isnan(T x) { return __builtin_isnan(x); } \
    __forceinline__ bool isinf(T x) { return __builtin_isinf(x); } \
    __forceinline__ bool isfinite(T x) { return __builtin_isfinite(x); } \
    __forceinline__ bool signbit(T x) { return __builtin_signbit(x); }
VECDSL_FLOATING(float, "f")
VECDSL_FLOATING(double, "")

#define VECDSL_UNCHECKED __attribute__((no_sanitize("thread", "undefined")))
#define VECDSL_EXPORTED extern "C" __attribute__((visibility("default")))

namespace vecdsl_emulator {

// The linker defines these two.
extern const char image_begin[] asm("__ehdr_start") __attribute__((visibility("hidden")));
extern const char image_end[] asm("_end") __attribute__((visibility("hidden")));

thread_local char anchor asm("vecdsl_anchor");
static char *find_anchor() { return &anchor; }
VECDSL_EXPORTED const Module vecdsl_module = {image_begin, image_end, find_anchor};

template <int... At>
struct Positions {
    template <class... Parameter>
    VECDSL_UNCHECKED static void call(void (*function)(Parameter...), const long long *values) {
        static_assert(sizeof...(Parameter) == sizeof...(At), "the number of parameters is wrong");
        static_assert(((sizeof(Parameter) == 8) && ...), "each parameter must have 8 bytes");
        function(*reinterpret_cast<const Parameter *>(values + At)...);
    }
};

}

// Gives a kernel an entry of the one type that the runtime calls.
#define VECDSL_ENTRY(function, ...) \
    VECDSL_EXPORTED void vecdsl_entry_##function(const long long *vecdsl_values) { \
        vecdsl_emulator::Positions<__VA_ARGS__>::call(function, vecdsl_values); \
    }
