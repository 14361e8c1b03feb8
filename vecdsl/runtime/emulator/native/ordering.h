// Which earlier accesses are ordered before what the running thread does now.
//
// One clock ticks at the start of each block and at each synchronization. Blocks run one after
// another, so the time of an access also tells its block.
#pragma once

#include "launch.h"

namespace {

uint32_t now, block_start, last_barrier;
std::vector<uint32_t> block_starts;

// For each thread and each lane of its warp: what the lane did before this time is ordered.
uint32_t synced[MOST_THREADS][WARP];

struct Access {
    uint32_t time;  // 0 if there has been none.
    uint32_t thread : 10, site : 22;
};

Access access_at(Site site) { return {now, threadIdx.x, site >> 22 ? 0 : site}; }

void reset_clock() {
    now = 0;
    block_starts = std::vector<uint32_t>();
    memset(synced, 0, launch.threads * sizeof *synced);
}

void order_nothing() { block_starts.push_back(block_start = last_barrier = ++now); }
void order_block() { last_barrier = ++now; }

void order_lanes(unsigned first, unsigned mask) {
    uint32_t joined[WARP] = {};
    FOR_LANES(lane, mask)
        for (unsigned other = 0; other < WARP; other++)
            joined[other] = std::max(joined[other], synced[first + lane][other]);
    ++now;
    FOR_LANES(lane, mask) joined[lane] = now;
    FOR_LANES(lane, mask) memcpy(synced[first + lane], joined, sizeof joined);
}

uint3 block_of(Access access) {
    auto next = std::upper_bound(block_starts.begin(), block_starts.end(), access.time);
    return block_numbered(next - block_starts.begin() - 1);
}

bool same_warp(unsigned one, unsigned other) { return one / WARP == other / WARP; }

inline bool is_concurrent(Access earlier) {
    if (earlier.time < last_barrier) return earlier.time && earlier.time < block_start;
    if (earlier.thread == threadIdx.x) return false;
    if (!same_warp(earlier.thread, threadIdx.x)) return true;
    return earlier.time >= synced[threadIdx.x][earlier.thread % WARP];
}

// Accesses that do not conflict with each other, such as reads, in constant space.
//
// An access from another block or warp is as good a witness as all the rest together. Only the
// lanes of one warp must be told apart, and they share the oldest of their times. So a race is
// never invented, and is missed only where `__syncwarp` has different masks that overlap.
struct History {
    Access latest, older;
    uint32_t older_lanes;

    Access concurrent() const { return is_concurrent(latest) ? latest : concurrent_older(); }

    void add(Access access) {
        if (is_concurrent(latest)) keep_latest();
        latest = access;
    }

private:
    Access concurrent_older() const {
        if (is_concurrent(older)) return older;
        if (older.time < last_barrier) return {};
        Access one = older;
        FOR_LANES(lane, older_lanes) {
            one.thread = first_of_warp(older.thread) + lane;
            if (is_concurrent(one)) return one;
        }
        return {};
    }

    void keep_latest() {
        if (older.time && older.time < block_start) return;
        if (older.time >= last_barrier && !same_warp(older.thread, threadIdx.x)) return;
        if (same_warp(older.thread, latest.thread) && concurrent_older().time) {
            older_lanes |= lane_bit(latest.thread);
        } else {
            older = latest;
            older_lanes = 0;
        }
    }
};

}
