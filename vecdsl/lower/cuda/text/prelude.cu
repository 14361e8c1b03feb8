// What generated code may call. Each paragraph is copied only into the sources that name it.

typedef signed char int8;

typedef short int16;

typedef long long int64;

typedef unsigned char uint8;

typedef unsigned short uint16;

typedef unsigned int uint32;

typedef unsigned long long uint64;

typedef unsigned short float16;  // Only its bits: arithmetic is done in float.

typedef unsigned short bfloat16;  // Only its bits: arithmetic is done in float.

template <class To, class From> __device__ __forceinline__ To bits(From x) {
    union { From from; To to; } both = {x};
    return both.to;
}

template <class T> __device__ __forceinline__ T infinity() {
    return T(vd::bits<float>(0x7f800000));
}

template <class T> __device__ __forceinline__ T nan() {
    return T(vd::bits<float>(0x7fc00000));
}

#ifdef __CUDACC__
__device__ __forceinline__ float from_float16(float16 x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x));
    return wide;
}
#endif

#ifdef __CUDACC__
__device__ __forceinline__ float16 to_float16(float x) {
    float16 narrow;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(x));
    return narrow;
}
#endif

// Wraps, where C would leave an overflow undefined.
template <class T> __device__ __forceinline__ T add(T a, T b) { return T(uint64(a) + uint64(b)); }

template <class T> __device__ __forceinline__ T sub(T a, T b) { return T(uint64(a) - uint64(b)); }

template <class T> __device__ __forceinline__ T mul(T a, T b) { return T(uint64(a) * uint64(b)); }

template <class T> __device__ __forceinline__ T abs(T a) { return a < 0 ? vd::sub<T>(0, a) : a; }

template <class T> __device__ __forceinline__ T floordiv(T a, T b) {
    if (b == 0 || (T(-1) < 0 && b == T(-1))) return vd::mul<T>(a, b);
    return T(a / b - (a % b != 0 && (a < 0) != (b < 0)));
}

template <class T> __device__ __forceinline__ T mod(T a, T b) {
    if (b == 0 || (T(-1) < 0 && b == T(-1))) return 0;
    const T rest = a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? T(rest + b) : rest;
}

template <class T> __device__ __forceinline__ T shl(T a, T count) {
    return uint64(count) < 8 * sizeof(T) ? T(uint64(a) << count) : T(0);
}

template <class T> __device__ __forceinline__ T shr(T a, T count) {
    return uint64(count) < 8 * sizeof(T) ? T(a >> count) : T(a < 0 ? -1 : 0);
}

// A NaN in either operand is passed on.
template <class T> __device__ __forceinline__ T min(T a, T b) { return a < b || a != a ? a : b; }

// A NaN in either operand is passed on.
template <class T> __device__ __forceinline__ T max(T a, T b) { return a > b || a != a ? a : b; }

template <class T, class Float> __device__ __forceinline__ T saturated(Float x, T low, T high) {
    return x != x ? T(0) : x <= Float(low) ? low : x >= Float(high) ? high : T(x);
}

template <class T> __device__ __forceinline__ T sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x >= 0 ? T(1) : small) / (1 + small);
}

template <class T, int N> struct alignas(sizeof(T) * N) pack { T lanes[N]; };

template <int N, class T> __device__ __forceinline__ void copy(T *to, const T *from) {
    *reinterpret_cast<vd::pack<T, N> *>(to) = *reinterpret_cast<const vd::pack<T, N> *>(from);
}

// The mask of the N adjacent lanes that this thread is one of.
template <int N> __device__ __forceinline__ unsigned team() {
    return 0xffffffffu >> (32 - N) << (threadIdx.x % 32 / N * N);
}

template <int N, class T> __device__ __forceinline__ T shuffle_down(T x, int distance) {
    return T(__shfl_down_sync(vd::team<N>(), +x, distance, N));
}

template <int N, class T> __device__ __forceinline__ T shuffle_from(T x, int lane) {
    return T(__shfl_sync(vd::team<N>(), +x, lane, N));
}

// Swaps the Word around `place`. Bits is an unsigned type of T's size.
template <class Word, class Bits, class T, class Combine>
__device__ __forceinline__ void update(T *place, T value, Combine combine) {
    const int offset = int(uint64(place) % sizeof(Word));
    Word *word = reinterpret_cast<Word *>(reinterpret_cast<char *>(place) - offset);
    Word seen = *static_cast<volatile Word *>(word), expected;
    do {
        expected = seen;
        const Bits held = Bits(expected >> 8 * offset);
        const Word change = held ^ vd::bits<Bits>(T(combine(vd::bits<T>(held), value)));
        if (change == 0) return;
        seen = atomicCAS(word, expected, expected ^ change << 8 * offset);
    } while (seen != expected);
}

// atomicAdd flushes denormals to zero, which changes no sum that has a term this large.
__device__ __forceinline__ void add_to(float *place, float value) {
    if (value >= 0x1p-100f || value <= -0x1p-100f) atomicAdd(place, value);
    else vd::update<uint32, uint32>(place, value, [](float a, float b) { return a + b; });
}
