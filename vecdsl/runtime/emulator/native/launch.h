// The launch in progress, of which there is one at a time, and how a fault ends it.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <algorithm>
#include <vector>

#include "intrinsics.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

constexpr unsigned WARP = 32, MOST_THREADS = 1024;

// interface.py declares the next three again.
enum Status { OK, FAULT, NO_MEMORY };

struct SharedArray {
    const char *name;
    int64_t from_anchor, size;
};

struct Launch {
    const vecdsl_emulator::Module *module;
    void (*entry)(const int64_t *);
    const int64_t *parameters;
    const SharedArray *arrays;
    char *report;
    int64_t parameter_count, array_count, report_size, threads, dynamic_bytes, x, y, z;
};

Launch launch;
Status status;
jmp_buf way_out;

// Adds to the report, in which `@` and a number stand for the source line of a `Site`.
__attribute__((format(printf, 1, 2))) void say(const char *format, ...) {
    size_t used = strlen(launch.report);
    va_list values;
    va_start(values, format);
    vsnprintf(launch.report + used, launch.report_size - used, format, values);
    va_end(values);
}

// Leaves every fiber where it stands, so no frame on one may own anything.
[[noreturn]] void abandon(Status why = FAULT) {
    status = why;
    _longjmp(way_out, 1);
}

// A place in the kernel's code, counted from the start of its module.
using Site = uint32_t;
#define CALLER Site(static_cast<const char *>(__builtin_return_address(0)) - launch.module->begin)

void say_thread(unsigned thread, uint3 block = blockIdx) {
    say("thread %u of block (%u, %u, %u)", thread, block.x, block.y, block.z);
}

// Begins a report.
void accuse(const char *fault, unsigned thread = threadIdx.x) {
    say("%s:\n  ", fault);
    say_thread(thread);
}

uint3 block_numbered(uint64_t number) {
    uint64_t row = number / gridDim.x;
    return {unsigned(number % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
}

unsigned lane_bit(unsigned thread) { return 1u << thread % WARP; }
unsigned first_of_warp(unsigned thread) { return thread - thread % WARP; }

#define FOR_LANES(lane, mask) \
    for (unsigned rest_ = (mask), lane; rest_ && (lane = __builtin_ctz(rest_), 1); \
         rest_ &= rest_ - 1)

}
