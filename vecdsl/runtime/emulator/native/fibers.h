// Runs a block: each thread is a fiber, which runs until it ends or has to wait for others.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#include "ordering.h"

namespace {

// Twice CUDA's limit on local memory, and a page by which to spread stacks over the cache's sets.
constexpr size_t STACK = (1 << 20) + 4096;

// `swapcontext` makes a system call, so it serves only to get onto a stack for the first time.
struct Stack {
    char *begin;
    jmp_buf start, resume;
};

enum State { NEW, READY, AT_BARRIER, AT_WARP, EXITED };

// The call in which a thread waits.
struct Meeting {
    const char *name;
    Site site;
    uint64_t callers;  // Tells apart two calls of a lambda that holds the site.
    unsigned mask;

    bool is_at(const Meeting &other) const {
        return site == other.site && callers == other.callers;
    }
};

// What happens once `lanes`, of the warp that begins with thread `first`, have all come.
using Exchange = void (*)(unsigned first, unsigned lanes);

struct Thread {
    State state;
    Stack *stack;
    Meeting meeting;
    Exchange exchange;
    uint64_t value;   // What it brings to a meeting, and then what it takes away.
    unsigned source;  // The lane that it reads in a shuffle.
};

Stack stacks[MOST_THREADS];
Thread threads[MOST_THREADS];
unsigned stacks_made, stacks_taken;
char *running_stack;
jmp_buf scheduler;

bool is_local(const void *address) {
    return size_t(static_cast<const char *>(address) - running_stack) < STACK;
}

// This frame is never left, so any number of threads can start from it, even after a fault.
void stack_bottom() {
    if (_setjmp(stacks[stacks_made].start)) {
        launch.entry(launch.parameters);
        threads[threadIdx.x].state = EXITED;
    }
    _longjmp(scheduler, 1);
}

void make_stack() {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    void *mapped = mmap(nullptr, STACK, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapped == MAP_FAILED) abandon(NO_MEMORY);
    madvise(mapped, STACK, MADV_NOHUGEPAGE);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks[stacks_made].begin = static_cast<char *>(mapped);
    context.uc_stack.ss_size = STACK - stacks_made % 64 * 64;
    makecontext(&context, stack_bottom, 0);
    if (!_setjmp(scheduler)) setcontext(&context);
    stacks_made++;
}

// Threads that never wait all use one stack.
void run_thread(unsigned number) {
    Thread &thread = threads[number];
    bool is_new = thread.state == NEW;
    if (is_new && stacks_taken == stacks_made) make_stack();
    if (is_new) thread.stack = &stacks[stacks_taken];
    threadIdx.x = number;
    running_stack = thread.stack->begin;
    if (!_setjmp(scheduler)) _longjmp(is_new ? thread.stack->start : thread.stack->resume, 1);
    if (is_new && thread.state != EXITED) stacks_taken++;
}

void suspend() {
    if (!_setjmp(threads[threadIdx.x].stack->resume)) _longjmp(scheduler, 1);
}

void say_state(unsigned number) {
    const Thread &thread = threads[number];
    say_thread(number);
    if (thread.state == EXITED) return say(" has exited");
    say(" waits in %s", thread.meeting.name);
    if (thread.state == AT_WARP) say(" with mask 0x%08x", thread.meeting.mask);
    say(" @%u", thread.meeting.site);
}

[[noreturn]] void diverged(unsigned waiting, unsigned other) {
    say("a divergent barrier:\n  ");
    say_state(waiting);
    say(",\n  but ");
    say_state(other);
    abandon();
}

// The lanes of `mask` that a meeting waits for. CUDA excuses those that have exited or never were.
unsigned live_lanes(unsigned first, unsigned mask) {
    FOR_LANES(lane, mask)
        if (first + lane >= blockDim.x || threads[first + lane].state == EXITED) mask ^= 1u << lane;
    return mask;
}

// A thread that has not come to the meeting of thread `number`, or -1.
int missing_from_warp(unsigned number) {
    const Meeting &meeting = threads[number].meeting;
    unsigned first = first_of_warp(number);
    FOR_LANES(lane, live_lanes(first, meeting.mask)) {
        const Thread &other = threads[first + lane];
        bool same = other.meeting.mask == meeting.mask && other.meeting.is_at(meeting);
        if (other.state != AT_WARP || !same) return first + lane;
    }
    return -1;
}

// Ends each meeting of a warp to which all have come. False if there is none.
bool end_meetings(unsigned first, unsigned end) {
    bool any = false;
    for (unsigned number = first; number < end; number++) {
        if (threads[number].state != AT_WARP || missing_from_warp(number) >= 0) continue;
        unsigned lanes = live_lanes(first, threads[number].meeting.mask);
        threads[number].exchange(first, lanes);
        FOR_LANES(lane, lanes) threads[first + lane].state = READY;
        any = true;
    }
    return any;
}

void run_warp(unsigned first) {
    unsigned end = std::min(first + WARP, blockDim.x);
    do {
        for (unsigned number = first; number < end; number++)
            if (threads[number].state <= READY) run_thread(number);
    } while (end_meetings(first, end));
    for (unsigned number = first; number < end; number++)
        if (threads[number].state == AT_WARP) diverged(number, missing_from_warp(number));
}

// Lets all threads through the barrier at which they wait. False if they have all exited.
bool pass_barrier() {
    unsigned first = 0;
    while (first < blockDim.x && threads[first].state == EXITED) first++;
    if (first == blockDim.x) return false;
    uint64_t any = 0;
    for (unsigned number = 0; number < blockDim.x; number++) {
        const Thread &thread = threads[number];
        if (thread.state == EXITED || !thread.meeting.is_at(threads[first].meeting))
            diverged(first, number);
        any |= thread.value;
    }
    for (unsigned number = 0; number < blockDim.x; number++)
        threads[number].state = READY, threads[number].value = any;
    order_block();
    return true;
}

void run_block() {
    order_nothing();
    stacks_taken = 0;
    for (unsigned number = 0; number < blockDim.x; number++) threads[number].state = NEW;
    do {
        for (unsigned first = 0; first < blockDim.x; first += WARP) run_warp(first);
    } while (pass_barrier());
}

}
