// Checks each access before it happens. g++ calls the hooks here in place of its sanitizers'.
#pragma once

#include "fibers.h"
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
    if (is_local(attempt.address)) say("an address in local memory");
    else say_place(attempt.address);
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

INLINE void check_alignment(const Attempt &attempt, size_t alignment) {
    if (uintptr_t(attempt.address) & (alignment - 1)) refuse("a misaligned access", attempt);
}

INLINE bool is_constant(const Attempt &attempt) {
    const auto &module = *launch.module;
    return attempt.kind == READ && attempt.address >= module.begin && attempt.address < module.end;
}

INLINE void check(const Attempt &attempt) {
    bool is_private = is_local(attempt.address) || is_constant(attempt);
    // g++ reports any two pointers that it copies together, such as a closure, as 16 bytes.
    check_alignment(attempt, is_private ? std::min<size_t>(attempt.size, 8) : attempt.size);
    if (!is_private) track(attempt);
}

// For a struct that is copied in pieces.
void check_pieces(Attempt attempt) {
    for (const char *end = attempt.address + attempt.size; attempt.address < end;) {
        attempt.size = size_t(1) << __builtin_ctzl(uintptr_t(attempt.address) | 16);
        while (attempt.size > size_t(end - attempt.address)) attempt.size /= 2;
        check(attempt);
        attempt.address += attempt.size;
    }
}

// The word around a small element may stick out of its array, whose start is aligned.
const Region &check_word(Attempt attempt) {
    check_alignment(attempt, attempt.size);
    const Region *region = region_holding(attempt.address, 1, attempt.site);
    return attempt.size == 4 && region ? *region : region_of(attempt);
}

void check_guess(const Attempt &attempt) {
    if (is_local(attempt.address)) return;
    const Region &region = check_word(attempt);
    if (!region.shared_name) return;
    size_t first = attempt.address - region.begin;
    const Page &page = region.pages[first / PAGE];
    for (size_t offset = first; offset < first + attempt.size; offset++)
        if (page.is_set(offset % PAGE >> page.cell_bits)) return;
    refuse("a read of unset shared memory", attempt);
}

template <class T>
Attempt update_of(T *address, Site site) {
    return {UPDATE, reinterpret_cast<char *>(address), sizeof(T), site};
}

template <class T>
T check_update(T *address, Site site) {
    check_alignment(update_of(address, site), sizeof(T));
    track(update_of(address, site));
    return *address;
}

// The other bytes of a word may be other threads' elements, so only those that change count.
template <class T>
T compare_and_swap(T *address, T expected, T value, Site site) {
    Attempt whole = update_of(address, site);
    check_word(whole);
    T old = *address;
    if (old != expected) return old;
    for (size_t byte = 0; byte < sizeof(T); byte++)
        if ((old ^ value) >> 8 * byte & 0xff) track({UPDATE, whole.address + byte, 1, site});
    *address = value;
    return old;
}

// What g++ tells its undefined-behaviour sanitizer.
struct TypeDescriptor {
    uint16_t kind, is_signed : 1, log_bits : 15;
    char name[];
};

struct IndexCheck {
    const char *file;
    uint32_t line, column;
    const TypeDescriptor *array, *index;
};

}

#define DEFINE(T) \
    T atomicAdd(T *address, T value) { \
        T old = check_update(address, CALLER); \
        return *address = old + value, old; \
    }
VECDSL_ADDED(DEFINE)
#undef DEFINE

#define DEFINE(T) \
    T atomicMin(T *address, T value) { \
        T old = check_update(address, CALLER); \
        return *address = std::min(old, value), old; \
    } \
    T atomicMax(T *address, T value) { \
        T old = check_update(address, CALLER); \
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
    void __tsan_volatile_write##n(char *at) { check({VOLATILE_STORE, at, n, CALLER}); }
DEFINE(1) DEFINE(2) DEFINE(4) DEFINE(8) DEFINE(16)
#undef DEFINE

void __tsan_read_range(char *at, size_t size) { check_pieces({READ, at, size, CALLER}); }
void __tsan_write_range(char *at, size_t size) { check_pieces({WRITE, at, size, CALLER}); }
void __tsan_init() {}

void __ubsan_handle_out_of_bounds(const IndexCheck *check, uint64_t index) {
    unsigned spare = 64 - (1u << check->index->log_bits);
    int64_t value = check->index->is_signed ? int64_t(index << spare) >> spare : index;
    accuse("an access out of range");
    say(" uses index %ld in an array of type %s @%u", value, check->array->name, CALLER);
    abandon();
}

// A GPU would go on with an unspecified value, but the CPU would end the process.
void __ubsan_handle_divrem_overflow() {
    accuse("an integer division by zero");
    say(" divides @%u", CALLER);
    abandon();
}

}
