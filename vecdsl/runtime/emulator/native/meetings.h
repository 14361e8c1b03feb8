// Barriers, votes and shuffles.
#pragma once

#include "fibers.h"

namespace {

// A frame begins with its caller's frame and the return address, on x86-64 and on Arm alike.
uint64_t hash_callers(void *frame) {
    uint64_t hash = 0;
    for (void **at = static_cast<void **>(frame); is_local(at); at = static_cast<void **>(*at)) {
        if (size_t(static_cast<char *>(at[1]) - launch.module->begin) >=
            size_t(launch.module->end - launch.module->begin))
            break;
        hash = hash * 0x9e3779b97f4a7c15 + reinterpret_cast<uint64_t>(at[1]);
    }
    return hash;
}

#define MEETING(mask) Meeting{__func__, CALLER, hash_callers(__builtin_frame_address(0)), mask}

Thread &arrive(State state, const Meeting &meeting, uint64_t value) {
    Thread &thread = threads[threadIdx.x];
    thread.state = state, thread.meeting = meeting, thread.value = value;
    return thread;
}

uint64_t meet_block(const Meeting &meeting, uint64_t value) {
    Thread &thread = arrive(AT_BARRIER, meeting, value);
    suspend();
    return thread.value;
}

[[noreturn]] void misused(unsigned thread, const Meeting &meeting, const char *format, int value) {
    accuse("a misuse of a warp function", thread);
    say(" calls %s with mask 0x%08x @%u,\n  ", meeting.name, meeting.mask, meeting.site);
    say(format, value);
    abandon();
}

unsigned own_lane() { return threadIdx.x % WARP; }

uint64_t meet_warp(const Meeting &meeting, uint64_t value, Exchange exchange) {
    if (!(meeting.mask >> own_lane() & 1))
        misused(threadIdx.x, meeting, "which leaves out its own lane, %d", own_lane());
    Thread &thread = arrive(AT_WARP, meeting, value);
    thread.exchange = exchange;
    suspend();
    return thread.value;
}

void vote(unsigned first, unsigned lanes) {
    uint64_t any = 0;
    FOR_LANES(lane, lanes) any |= threads[first + lane].value;
    FOR_LANES(lane, lanes) threads[first + lane].value = any;
}

void permute(unsigned first, unsigned lanes) {
    uint64_t taken[WARP];
    FOR_LANES(lane, lanes) {
        const Thread &thread = threads[first + lane];
        if (!(lanes >> thread.source & 1))
            misused(first + lane, thread.meeting, "and reads absent lane %d", thread.source);
        taken[lane] = threads[first + thread.source].value;
    }
    FOR_LANES(lane, lanes) threads[first + lane].value = taken[lane];
}

// A lane whose `source` lies beyond its group of `width` lanes keeps its own value.
template <class T>
T shuffle(const Meeting &meeting, T value, unsigned source, int width) {
    if (width < 1 || width > int(WARP) || width & (width - 1))
        misused(threadIdx.x, meeting, "but its width, %d, is not a power of two up to 32", width);
    if (source > (own_lane() | (width - 1))) source = own_lane();
    threads[threadIdx.x].source = source;
    uint64_t bits = 0;
    memcpy(&bits, &value, sizeof value);
    bits = meet_warp(meeting, bits, permute);
    memcpy(&value, &bits, sizeof value);
    return value;
}

}

void __syncthreads() { meet_block(MEETING(0), 0); }
int __syncthreads_or(int predicate) { return meet_block(MEETING(0), predicate != 0); }
void __syncwarp(unsigned mask) { meet_warp(MEETING(mask), 0, order_lanes); }
int __any_sync(unsigned mask, int predicate) { return meet_warp(MEETING(mask), !!predicate, vote); }

#define DEFINE(T) \
    T __shfl_sync(unsigned mask, T value, int lane, int width) { \
        return shuffle(MEETING(mask), value, (own_lane() & -width) | (lane & (width - 1)), width); \
    } \
    T __shfl_up_sync(unsigned mask, T value, unsigned distance, int width) { \
        bool is_inside = distance % WARP <= (own_lane() & (width - 1)); \
        return shuffle(MEETING(mask), value, own_lane() - is_inside * distance % WARP, width); \
    } \
    T __shfl_down_sync(unsigned mask, T value, unsigned distance, int width) { \
        return shuffle(MEETING(mask), value, own_lane() + distance % WARP, width); \
    } \
    T __shfl_xor_sync(unsigned mask, T value, int bits, int width) { \
        return shuffle(MEETING(mask), value, (own_lane() ^ bits) % WARP, width); \
    }
VECDSL_SHUFFLED(DEFINE)
#undef DEFINE
