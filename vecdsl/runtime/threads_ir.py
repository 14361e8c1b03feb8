"""The thread pool, in LLVM IR. It needs Linux and the C library, and nothing of Python.

    Runtime *vecdsl_pool_create(int64 threads, int32 fits_cpus)    or null; never freed
    void vecdsl_pool_reset(Runtime *)    forgets the workers, in a forked child

A loop's iterations are cut into grains, and the grains are dealt in contiguous runs to one lane
per thread. A thread claims chunks from the front of its own lane and then from the others', so it
walks neighbouring iterations, the same ones in each call, while a slow thread's share gets taken.

A lane is one word that holds its next grain and its end. A claim reads nothing but that word, and
the loop cannot finish while a claim is open. So a worker that wakes late either finds nothing or
joins whichever loop is running, and the caller never has to wait for it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from llvmlite import ir

from vecdsl.lower.llvm.abi import I1, I8, I32, I64, PARALLEL_FOR, POINTER, RUNTIME, TASK, Struct
from vecdsl.runtime.routine import FALSE, NULL, TRUE, VOID, Place, Record, Routine

MAX_THREADS = 4096

_AFFINITY_WORDS = MAX_THREADS // 64
_STACK_BYTES = 8 << 20
_SPIN_NANOSECONDS = 100_000
_PAUSES_PER_CLOCK_READ = 32

# A chunk is a quarter of what its lane has left, up to the limit: 17 claims for a full lane.
_GRAINS_PER_LANE = 64
_GRAINS_PER_CHUNK = 8

# The pool takes one block and each lane another. Intel CPUs fetch cache lines in pairs.
_BLOCK_BYTES = 128
POOL = Struct(
    RUNTIME.fields
    | {
        "threads": I64,
        # The running loop, written by the caller that holds `busy`.
        "task": POINTER,
        "closure": POINTER,
        "count": I64,
        "grains": I64,
        "status": I32,
        "unfinished": I32,  # grains; the caller sleeps on this
        "sleeping_callers": I32,
        "generation": I32,  # counts loops; workers sleep on this
        "sleeping_workers": I32,
        "busy": I32,
        "started": I32,
        "workers": I64,
        "closed": I32,  # set to send its threads away
        "fits_cpus": I32,  # set to start no more threads than affinity then allows
        # Only for a pool of borrowed threads.
        "helpers": I64,  # those that are queued or running
        "owners": I32,
    }
)
_TIMESPEC = Struct({"seconds": I64, "nanoseconds": I64})
_THREAD_ATTRIBUTES_WORDS = 16  # more than any C library's pthread_attr_t

_CLOCK_MONOTONIC = 1
_FUTEX_WAIT_PRIVATE, _FUTEX_WAKE_PRIVATE = 128, 129
_FUTEX_SYSCALL = {"x86_64": 202, "aarch64": 98}
# Arm's `yield` takes no time on most cores, while `isb` stalls about as x86's `pause` does.
_PAUSE = {"x86_64": ("llvm.x86.sse2.pause",), "aarch64": ("llvm.aarch64.isb", I32(15))}


class Sharing:
    """The functions that share a loop among threads, wherever those come from."""

    def __init__(self, module: ir.Module, architecture: str) -> None:
        self.spin = _define_spin(module, architecture)
        self.wait = _define_wait(module, architecture, self.spin)
        self.wake = _define_wake(module, architecture)
        self.work = _define_work(module, _define_drain(module))

    def help(self, b: Routine, pool: Record, lane: ir.Value) -> None:
        """Take part in the running loop, if there is one."""
        with b.if_then(b.call(self.work, [pool.address, lane])):
            words = pool.field("unfinished").address, pool.field("sleeping_callers").address
            b.call(self.wake, [*words, I64(1)])

    def rouse(self, b: Routine, pool: Record, count: ir.Value) -> None:
        """Wake up to `count` workers, once the generation has changed."""
        words = pool.field("generation").address, pool.field("sleeping_workers").address
        b.call(self.wake, [*words, count])

    def run(self, b: Routine, pool: Record, recruit: Callable[[ir.Value], None]) -> None:
        """Finish `b`, a `PARALLEL_FOR`. `recruit(count)` asks for help once the loop is open."""
        _, task, closure, count = b.parameters
        b.return_if(b.test(count, "<=", 0), I32(0))
        wanted = b.sub(b.minimum(pool["threads"], count), I64(1))
        with b.if_then(b.test(wanted, "==", 0)):
            b.ret(b.call_address(task, TASK, closure, I64(0), count))
        with b.if_then(b.test(pool.field("busy").atomic_swap(I32(1)), "!=", 0)):
            b.ret(b.call_address(task, TASK, closure, I64(0), count))

        _deal(b, pool, task, closure, count)
        pool.field("generation").atomic_add(I32(1))
        recruit(wanted)
        b.call(self.work, [pool.address, I64(0)])

        unfinished, sleepers = pool.field("unfinished"), pool.field("sleeping_callers")
        left = b.variable(unfinished.atomic_get())
        with b.while_(lambda: b.test(left.get(), "!=", 0)):
            b.call(self.wait, [unfinished.address, sleepers.address, left.get()])
            left.set(unfinished.atomic_get())
        status = pool["status"]
        pool.field("busy").publish(I32(0))
        b.ret(status)


def define_pool(module: ir.Module, architecture: str) -> None:
    """Add the pool's functions to `module`."""
    sharing = Sharing(module, architecture)
    start = _define_start(module, define_worker(module, sharing))
    parallel_for = _define_parallel_for(module, sharing, start)
    b = Routine(module, "vecdsl_pool_create", POINTER, [I64, I32], exported=True)
    pool = b.record(POOL, new_pool(b, parallel_for, b.parameters[0]))
    with b.if_then(b.test(pool.address, "!=", NULL)):
        pool["fits_cpus"] = b.parameters[1]
    b.ret(pool.address)
    _define_reset(module)


def new_pool(b: Routine, parallel_for: ir.Value, threads: ir.Value) -> ir.Value:
    """An idle `POOL` on the heap, or null."""
    memory = b.call_c("aligned_alloc", POINTER, I64(_BLOCK_BYTES), _pool_bytes(b, threads))
    with b.if_then(b.test(memory, "!=", NULL)):
        _initialize(b, b.record(POOL, memory), parallel_for, threads)
    return memory


def _define_reset(module: ir.Module) -> None:
    b = Routine(module, "vecdsl_pool_reset", VOID, [POINTER], exported=True)
    pool = b.record(POOL, b.parameters[0])
    fits_cpus = pool["fits_cpus"]
    _initialize(b, pool, pool["parallel_for"], pool["threads"])
    pool["fits_cpus"] = fits_cpus
    b.ret_void()


def _initialize(b: Routine, pool: Record, parallel_for: ir.Value, threads: ir.Value) -> None:
    b.call_c("memset", POINTER, pool.address, I32(0), _pool_bytes(b, threads))
    pool["parallel_for"], pool["threads"] = parallel_for, threads


def _pool_bytes(b: Routine, threads: ir.Value) -> ir.Value:
    return b.mul(b.add(threads, I64(1)), I64(_BLOCK_BYTES))


def _lane(b: Routine, pool: Record, index: ir.Value) -> Place:
    """A word with the next grain in its low half and the lane's end in its high half."""
    return Place(b, b.element(I8, pool.address, _pool_bytes(b, index)).address, I64)


def _define_parallel_for(module: ir.Module, sharing: Sharing, start: ir.Function) -> ir.Function:
    b = Routine(module, "parallel_for", PARALLEL_FOR.return_type, PARALLEL_FOR.args)
    pool = b.record(POOL, b.parameters[0])

    def recruit(count: ir.Value) -> None:
        with b.if_then(b.test(pool["started"], "==", 0)):
            b.call(start, [pool.address])
        sharing.rouse(b, pool, count)

    sharing.run(b, pool, recruit)
    return b.function


def _deal(b: Routine, pool: Record, task: ir.Value, closure: ir.Value, count: ir.Value) -> None:
    """Describe the loop, then open its lanes."""
    threads = pool["threads"]
    grains = b.minimum(count, b.mul(threads, I64(_GRAINS_PER_LANE)))
    pool["task"], pool["closure"], pool["count"], pool["grains"] = task, closure, count, grains
    pool["status"], pool["unfinished"] = I32(0), b.trunc(grains, I32)
    with b.loop(b.minimum(threads, grains)) as index:
        first = _share_start(b, grains, threads, index)
        end = _share_start(b, grains, threads, b.add(index, I64(1)))
        _lane(b, pool, index).publish(b.or_(first, b.shl(end, I64(32))))


def _share_start(b: Routine, total: ir.Value, shares: ir.Value, index: ir.Value) -> ir.Value:
    """Where the `index`th of nearly equal shares of `total` starts. It cannot overflow."""
    return b.add(b.mul(index, b.udiv(total, shares)), b.minimum(index, b.urem(total, shares)))


def _define_work(module: ir.Module, drain: ir.Function) -> ir.Function:
    """bool work(pool, lane) empties every lane from `lane` on, and says if that ended the loop."""
    b = Routine(module, "work", I1, [POINTER, I64])
    address, own = b.parameters
    pool = b.record(POOL, address)
    threads, claimed = pool["threads"], b.variable(I64(0))
    with b.loop(threads) as step:
        lane = _lane(b, pool, b.urem(b.add(own, step), threads))
        claimed.add(b.call(drain, [address, lane.address]))
    finished = b.trunc(claimed.get(), I32)
    b.return_if(b.test(finished, "==", 0), FALSE)
    b.ret(b.test(pool.field("unfinished").atomic_add(b.neg(finished)), "==", finished))
    return b.function


def _define_drain(module: ir.Module) -> ir.Function:
    """int64 drain(pool, lane) runs chunks until the lane is empty, and gives the grains claimed."""
    b = Routine(module, "drain", I64, [POINTER, POINTER])
    pool, lane = b.record(POOL, b.parameters[0]), Place(b, b.parameters[1], I64)
    claimed = b.variable(I64(0))
    with b.forever():
        word = lane.atomic_get()
        first = b.and_(word, I64(0xFFFFFFFF))
        left = b.sub(b.lshr(word, I64(32)), first)
        b.return_if(b.test(left, "==", 0), claimed.get())
        size = b.minimum(b.maximum(b.udiv(left, I64(4)), I64(1)), I64(_GRAINS_PER_CHUNK))
        with b.if_then(b.test(lane.atomic_replace(word, b.add(word, size)), "==", word)):
            claimed.add(size)
            _run_chunk(b, pool, first, b.add(first, size))
    return b.function


def _run_chunk(b: Routine, pool: Record, first: ir.Value, end: ir.Value) -> None:
    failure = pool.field("status")
    with b.if_then(b.test(failure.atomic_get(), "==", 0)):
        bounds = [_share_start(b, pool["count"], pool["grains"], grain) for grain in (first, end)]
        status = b.call_address(pool["task"], TASK, pool["closure"], *bounds)
        with b.if_then(b.test(status, "!=", 0)):
            failure.atomic_replace(I32(0), status)


def _define_start(module: ir.Module, worker: ir.Function) -> ir.Function:
    """void start(pool). If a thread is not made, the others take its lane."""
    b = Routine(module, "start", VOID, [POINTER])
    pool = b.record(POOL, b.parameters[0])
    pool["started"] = I32(1)
    thread, threads = b.stack(I64), b.variable(pool["threads"])
    with b.if_then(b.test(pool["fits_cpus"], "!=", 0)):
        threads.set(b.minimum(threads.get(), allowed_cpus(b)))
    with thread_attributes(b) as attributes, b.loop(b.sub(threads.get(), I64(1))):
        b.call_c("pthread_create", I32, thread, attributes, worker, pool.address)
    b.ret_void()
    return b.function


def allowed_cpus(b: Routine) -> ir.Value:
    """How many CPUs the calling thread may run on, or 1 if Linux does not say."""
    mask, count = b.stack(I64, _AFFINITY_WORDS), b.variable(I64(0))
    error = b.call_c("sched_getaffinity", I32, I32(0), I64(8 * _AFFINITY_WORDS), mask)
    with b.if_then(b.test(error, "==", 0)), b.loop(I64(_AFFINITY_WORDS)) as word:
        count.add(b.ctpop(b.element(I64, mask, word).get()))
    return b.maximum(count.get(), I64(1))


@contextmanager
def thread_attributes(b: Routine) -> Iterator[ir.Value]:
    """The `pthread_attr_t *` of a worker."""
    attributes = b.stack(I64, _THREAD_ATTRIBUTES_WORDS)
    b.call_c("pthread_attr_init", I32, attributes)
    b.call_c("pthread_attr_setstacksize", I32, attributes, I64(_STACK_BYTES))
    yield attributes
    b.call_c("pthread_attr_destroy", I32, attributes)


def define_worker(module: ir.Module, sharing: Sharing) -> ir.Function:
    """void *worker(pool) serves the pool until it is closed."""
    b = Routine(module, "worker", POINTER, [POINTER])
    pool = b.record(POOL, b.parameters[0])
    # A thread inherits its creator's floating-point mode, which may flush denormals.
    b.call_c("llvm.reset.fpenv", VOID)
    own = b.add(pool.field("workers").atomic_add(I64(1)), I64(1))
    generation = pool.field("generation")
    with b.forever():
        seen = generation.atomic_get()
        b.return_if(b.test(pool.field("closed").atomic_get(), "!=", 0), NULL)
        sharing.help(b, pool, own)
        b.call(sharing.wait, [generation.address, pool.field("sleeping_workers").address, seen])
    return b.function


def _define_spin(module: ir.Module, architecture: str) -> ir.Function:
    """bool spin(int32 *word, int32 seen) watches `word` for a while, and says if it changed."""
    b = Routine(module, "spin", I1, [POINTER, I32])
    word, seen = Place(b, b.parameters[0], I32), b.parameters[1]
    pause, *operands = _PAUSE[architecture]
    deadline = b.add(_now(b), I64(_SPIN_NANOSECONDS))
    with b.while_(lambda: b.test(_now(b), "<", deadline)), b.loop(I64(_PAUSES_PER_CLOCK_READ)):
        b.return_if(b.test(word.atomic_get(), "!=", seen), TRUE)
        b.call_c(pause, VOID, *operands)
    b.ret(FALSE)
    return b.function


def _define_wait(module: ir.Module, architecture: str, spin: ir.Function) -> ir.Function:
    """void wait(int32 *word, int32 *sleepers, int32 seen) waits for `word` to change.

    It spins and then sleeps, and may return early. The kernel compares `word` again after the
    sleeper is counted, so a `wake` that follows a change is never missed.
    """
    b = Routine(module, "wait_for_change", VOID, [POINTER, POINTER, I32])
    word, sleepers = (Place(b, address, I32) for address in b.parameters[:2])
    seen = b.parameters[2]
    with b.if_then(b.call(spin, [word.address, seen])):
        b.ret_void()
    sleepers.atomic_add(I32(1))
    _futex(b, architecture, word.address, _FUTEX_WAIT_PRIVATE, b.zext(seen, I64))
    sleepers.atomic_add(I32(-1))
    b.ret_void()
    return b.function


def _define_wake(module: ir.Module, architecture: str) -> ir.Function:
    """void wake(int32 *word, int32 *sleepers, int64 count) ends up to `count` sleeps on `word`."""
    b = Routine(module, "wake", VOID, [POINTER, POINTER, I64])
    word, sleepers, count = b.parameters
    with b.if_then(b.test(Place(b, sleepers, I32).atomic_get(), "!=", 0)):
        _futex(b, architecture, word, _FUTEX_WAKE_PRIVATE, count)
    b.ret_void()
    return b.function


def _futex(b: Routine, architecture: str, word: ir.Value, operation: int, value: ir.Value) -> None:
    number = I64(_FUTEX_SYSCALL[architecture])
    b.call_c("syscall", I64, number, word, I64(operation), value, NULL, fixed=1)


def _now(b: Routine) -> ir.Value:
    time = b.record(_TIMESPEC, b.stack(_TIMESPEC.type))
    b.call_c("clock_gettime", I32, I32(_CLOCK_MONOTONIC), time.address)
    return b.add(b.mul(time["seconds"], I64(10**9)), time["nanoseconds"])
