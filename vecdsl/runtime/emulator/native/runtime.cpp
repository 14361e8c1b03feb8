// What Python calls. One lock covers it all.
#include <fenv.h>
#include <pthread.h>

#include "accesses.h"
#include "meetings.h"
#include "numbers.h"
#include "undefined.h"

namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void lock() { pthread_mutex_lock(&mutex); }
void unlock() { pthread_mutex_unlock(&mutex); }

// Its holder never needs Python, so a fork can always wait for it.
__attribute__((constructor)) void guard_forks() { pthread_atfork(lock, unlock, unlock); }

struct Locked {
    Locked() { lock(); }
    ~Locked() { unlock(); }
};

void run_grid() {
    gridDim = {unsigned(launch.x), unsigned(launch.y), unsigned(launch.z)};
    blockDim = {unsigned(launch.threads), 1, 1};
    reset_clock();
    open_regions();
    for (int64_t number = 0; number < launch.x * launch.y * launch.z; number++) {
        blockIdx = block_numbered(number);
        run_block();
        shared_shadow.forget();
    }
}

}

extern "C" {

char *vecdsl_allocate(size_t size) {
    Locked locked;
    return allocate(size);
}

void vecdsl_release(char *address) {
    Locked locked;
    release(address);
}

// `on_device` is `to` or `from`.
Status vecdsl_copy(char *to, const char *from, size_t size, const char *on_device) {
    Locked locked;
    if (!allocation_holding(on_device, size)) return FAULT;
    memcpy(to, from, size);
    return OK;
}

Status vecdsl_launch(const Launch *wanted) {
    Locked locked;
    launch = *wanted;
    status = OK;
    // The caller may flush denormals, as TensorFlow's threads do.
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (!_setjmp(way_out)) run_grid();
    fesetenv(&callers);
    close_regions();
    return status;
}

}
