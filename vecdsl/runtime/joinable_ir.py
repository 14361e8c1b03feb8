"""A thread pool that its owner can end, in LLVM IR, for programs that load exported kernels.

    Runtime *create(int64 threads)    null if there is no memory; 0 or less is one for each CPU
    void destroy(Runtime *)           waits for the workers to end, so their code may be unloaded

In a forked child, which has no workers, the caller runs every lane.
"""

from llvmlite import ir

from vecdsl.lower.llvm.abi import I32, I64, PARALLEL_FOR, POINTER, RUNTIME, Struct
from vecdsl.runtime.routine import NULL, VOID, Record, Routine
from vecdsl.runtime.threads_ir import (
    MAX_THREADS,
    POOL,
    Sharing,
    allowed_cpus,
    define_worker,
    new_pool,
    thread_attributes,
)

# A `pthread_t` for each of its `workers` follows it.
_JOINABLE = Struct(RUNTIME.fields | {"pool": POINTER, "process": I64, "workers": I64})


def define_joinable_pool(module: ir.Module, architecture: str, create: str, destroy: str) -> None:
    """Add the two functions to `module`, under these names."""
    sharing = Sharing(module, architecture)
    _define_create(module, create, sharing)
    _define_destroy(module, destroy, sharing)


def _define_create(module: ir.Module, name: str, sharing: Sharing) -> None:
    worker, parallel_for = define_worker(module, sharing), _define_parallel_for(module, sharing)
    b = Routine(module, name, POINTER, [I64], exported=True)
    (asked,) = b.parameters
    threads = b.minimum(b.select(b.test(asked, ">", 0), asked, allowed_cpus(b)), I64(MAX_THREADS))
    memory = b.call_c("calloc", POINTER, b.add(threads, I64(len(_JOINABLE.fields))), I64(8))
    b.return_if(b.test(memory, "==", NULL), NULL)
    own = b.record(_JOINABLE, memory)
    own["parallel_for"], own["process"] = parallel_for, _process(b)
    own["pool"] = new_pool(b, NULL, threads)
    with b.if_then(b.test(own["pool"], "==", NULL)):
        b.call_c("free", VOID, memory)
        b.ret(NULL)
    # If a thread cannot be made, the others take its lane.
    with thread_attributes(b) as attributes, b.loop(b.sub(threads, I64(1))):
        handle = b.element(I64, _handles(b, own), own["workers"]).address
        error = b.call_c("pthread_create", I32, handle, attributes, worker, own["pool"])
        own.field("workers").add(b.zext(b.test(error, "==", 0), I64))
    b.ret(memory)


def _define_destroy(module: ir.Module, name: str, sharing: Sharing) -> None:
    b = Routine(module, name, VOID, [POINTER], exported=True)
    own = b.record(_JOINABLE, b.parameters[0])
    with b.if_then(b.test(own.address, "!=", NULL)):
        pool = b.record(POOL, own["pool"])
        pool.field("closed").publish(I32(1))
        pool.field("generation").atomic_add(I32(1))
        sharing.rouse(b, pool, own["workers"])
        with b.if_then(b.test(own["process"], "==", _process(b))), b.loop(own["workers"]) as at:
            b.call_c("pthread_join", I32, b.element(I64, _handles(b, own), at).get(), NULL)
        b.call_c("free", VOID, pool.address)
        b.call_c("free", VOID, own.address)
    b.ret_void()


def _define_parallel_for(module: ir.Module, sharing: Sharing) -> ir.Function:
    b = Routine(module, "joinable.parallel_for", PARALLEL_FOR.return_type, PARALLEL_FOR.args)
    pool = b.record(POOL, b.record(_JOINABLE, b.parameters[0])["pool"])
    sharing.run(b, pool, lambda count: sharing.rouse(b, pool, count))
    return b.function


def _handles(b: Routine, own: Record) -> ir.Value:
    return b.record(_JOINABLE, own.address, I64(1)).address


def _process(b: Routine) -> ir.Value:
    return b.sext(b.call_c("getpid", I32), I64)
