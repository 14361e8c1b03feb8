// Checks each access before it happens. g++ calls the hooks here in place of ThreadSanitizer's.
#pragma once

#include "regions.h"

namespace {

// A volatile store is one that any thread may win. A volatile load is a first guess for a
// compare-and-swap, so a stale one does no harm.
enum Kind { READ, WRITE, UPDATE, VOLATILE_STORE, VOLATILE_LOAD };
const char *const VERBS[] = {
    "reads", "writes", "atomically updates", "writes as volatile", "reads as volatile"};

struct Attempt {
    Kind kind;
    const char *address;
    size_t size;
    Site site;
};

void say_attempt(const char *fault, const Attempt &attempt) {
    accuse(fault);
    say(" %s %zu byte%s at ", VERBS[attempt.kind], attempt.size, attempt.size == 1 ? "" : "s");
    say_place(attempt.address);
    say(" @%u", attempt.site);
}

[[noreturn]] void refuse(const char *fault, Attempt attempt) {
    say_attempt(fault, attempt);
    abandon();
}

[[noreturn]] void raced(Attempt attempt, Access earlier, const char *verb) {
    say_attempt("a data race", attempt);
    say(",\n  which ");
    say_thread(earlier.thread, block_of(earlier));
    say(" %s @%u,\n  ", verb, unsigned(earlier.site));
    say(earlier.time < block_start ? "and nothing orders the blocks of one launch"
                                   : "and no barrier that both take part in lies between");
    abandon();
}

#define INLINE inline __attribute__((always_inline))

INLINE void check_against(Access earlier, const char *verb, const Attempt &attempt) {
    if (is_concurrent(earlier)) raced(attempt, earlier, verb);
}

INLINE void record(Page &page, size_t cell, const Attempt &attempt) {
    Kind kind = attempt.kind;
    if (page.writes) check_against(page.writes[cell], "writes", attempt);
    if (page.reads && kind != READ) check_against(page.reads[cell].concurrent(), "reads", attempt);
    if (page.atomics && (kind == READ || kind == WRITE))
        check_against(page.atomics[cell].concurrent(), "writes atomically", attempt);
    Access access = access_at(attempt.site);
    if (kind == WRITE) page.entry(page.writes, cell) = access;
    else page.entry(kind == READ ? page.reads : page.atomics, cell).add(access);
}

INLINE const Region &region_of(const Attempt &attempt) {
    const Region *region = region_holding(attempt.address, attempt.size, attempt.site);
    if (!region) refuse("an access out of range", attempt);
    return *region;
}

// For an attempt whose size is a power of two, to which it is aligned.
INLINE void track(const Attempt &attempt) {
    const Region &region = region_of(attempt);
    size_t offset = attempt.address - region.begin;
    Page &page = region.pages[offset / PAGE];
    (region.shared_name ? shared_shadow : global_shadow).prepare(page, __builtin_ctz(attempt.size));
    bool must_be_set = region.shared_name && (attempt.kind == READ || attempt.kind == UPDATE);
    size_t first = offset % PAGE >> page.cell_bits;
    for (size_t cell = first; cell < first + (attempt.size >> page.cell_bits); cell++) {
        if (must_be_set && !page.is_set(cell)) refuse("a read of unset shared memory", attempt);
        record(page, cell, attempt);
    }
}

INLINE bool is_aligned(const Attempt &attempt) {
    return !(uintptr_t(attempt.address) & (attempt.size - 1));
}

void check_alignment(const Attempt &attempt) {
    if (!is_aligned(attempt)) refuse("a misaligned access", attempt);
}

INLINE bool is_constant(const Attempt &attempt) {
    const auto &module = *launch.module;
    return attempt.kind == READ && attempt.address >= module.begin && attempt.address < module.end;
}

INLINE bool is_private(const Attempt &attempt) {
    return is_local(attempt.address) || is_constant(attempt);
}

// For a struct that is copied in pieces, and for whatever is too rare to deserve its own code.
__attribute__((noinline)) void check_pieces(Attempt attempt) {
    if (is_private(attempt)) return;
    for (const char *end = attempt.address + attempt.size; attempt.address < end;) {
        attempt.size = size_t(1) << __builtin_ctzl(uintptr_t(attempt.address) | 16);
        while (attempt.size > size_t(end - attempt.address)) attempt.size /= 2;
        track(attempt);
        attempt.address += attempt.size;
    }
}

// g++ has checked the alignment that the type asks for, which may be less than its size.
INLINE void check(const Attempt &attempt) {
    if (is_private(attempt)) return;
    if (is_aligned(attempt)) track(attempt);
    else check_pieces(attempt);
}

// The word around a small element may stick out of its array, whose start is aligned.
const Region &check_word(Attempt attempt) {
    check_alignment(attempt);
    const Region *region = region_holding(attempt.address, 1, attempt.site);
    return attempt.size == 4 && region ? *region : region_of(attempt);
}

void check_guess(const Attempt &attempt) {
    if (attempt.kind == VOLATILE_LOAD && is_local(attempt.address)) return;
    const Region &region = check_word(attempt);
    if (!region.shared_name) return;
    size_t first = attempt.address - region.begin;
    const Page &page = region.pages[first / PAGE];
    for (size_t offset = first; offset < first + attempt.size; offset++)
        if (page.is_set(offset % PAGE >> page.cell_bits)) return;
    refuse("a read of unset shared memory", attempt);
}

// CUDA has no atomics on local memory.
__attribute__((noinline)) void check_update(const void *address, size_t size, Site site) {
    Attempt attempt = {UPDATE, static_cast<const char *>(address), size, site};
    check_alignment(attempt);
    track(attempt);
}

// The other bytes of a word may be other threads' elements, so only those that change count.
template <class T>
T compare_and_swap(T *address, T expected, T value, Site site) {
    const char *bytes = reinterpret_cast<char *>(address);
    check_guess({UPDATE, bytes, sizeof(T), site});
    T old = *address;
    if (old != expected) return old;
    for (size_t byte = 0; byte < sizeof(T); byte++)
        if ((old ^ value) >> 8 * byte & 0xff) check_update(bytes + byte, 1, site);
    *address = value;
    return old;
}

}

#define DEFINE(T) \
    T atomicAdd(T *address, T value) { \
        check_update(address, sizeof(T), CALLER); \
        T old = *address; \
        return *address = old + value, old; \
    }
VECDSL_ADDED(DEFINE)
#undef DEFINE

#define DEFINE(T) \
    T atomicMin(T *address, T value) { \
        check_update(address, sizeof(T), CALLER); \
        T old = *address; \
        return *address = std::min(old, value), old; \
    } \
    T atomicMax(T *address, T value) { \
        check_update(address, sizeof(T), CALLER); \
        T old = *address; \
        return *address = std::max(old, value), old; \
    }
VECDSL_COMPARED(DEFINE)
#undef DEFINE

#define DEFINE(T) \
    T atomicCAS(T *address, T expected, T value) { \
        return compare_and_swap(address, expected, value, CALLER); \
    }
VECDSL_SWAPPED(DEFINE)
#undef DEFINE

extern "C" {

#define DEFINE(n) \
    void __tsan_read##n(char *at) { check({READ, at, n, CALLER}); } \
    void __tsan_write##n(char *at) { check({WRITE, at, n, CALLER}); } \
    void __tsan_volatile_read##n(char *at) { check_guess({VOLATILE_LOAD, at, n, CALLER}); } \
    void __tsan_volatile_write##n(char *at) { check_pieces({VOLATILE_STORE, at, n, CALLER}); }
DEFINE(1) DEFINE(2) DEFINE(4) DEFINE(8) DEFINE(16)
#undef DEFINE

void __tsan_read_range(char *at, size_t size) { check_pieces({READ, at, size, CALLER}); }
void __tsan_write_range(char *at, size_t size) { check_pieces({WRITE, at, size, CALLER}); }
void __tsan_init() {}

}
