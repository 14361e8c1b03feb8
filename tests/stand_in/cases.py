"""Tests of the code for a real card. `runtime/test_card.py` runs them in a process of their own."""

import copy
import ctypes
import gc
import importlib
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, dense, dense_numpy, same, take
from stand_in.driver import DRIVER, LEGACY
from stand_in.libraries import Parameter, Tensor, WithDlpack, WithInterface, WithOldInterface
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime import dlpack
from vecdsl.runtime.cuda.card import card
from vecdsl.runtime.views import View
from vecdsl.target import GPUS

KINDS = [WithInterface, WithOldInterface, WithDlpack, Tensor]

twice = vd.kernel(lambda x: x + x)


@pytest.fixture(autouse=True)
def _clean_driver():
    DRIVER.calls.clear()
    yield
    DRIVER.synchronize(0)
    refusals, DRIVER.refusals = DRIVER.refusals, []
    assert not refusals
    assert DRIVER.card == -1, "a context was left current"


def test_the_cards_are_described():
    assert [card(0).gpu, card(1).gpu] == [GPUS["sm_90"], GPUS["sm_80"]]


def test_host_arrays_go_over_and_back():
    arguments = data(5, 3), data(7, 3).T, data(7)
    same(dense.on("cuda")(*arguments), dense_numpy(*arguments))
    assert DRIVER.calls["launch"]
    x = data(3).astype(ml_dtypes.bfloat16)
    same(vd.to_device(x).numpy(), x)
    same(vd.to_device(np.float32(3)).numpy(), np.float32(3))


def test_a_warm_call_only_launches():
    x = vd.to_device(data(100))
    twice(twice(twice(x)))
    DRIVER.calls.clear()
    result = twice(twice(twice(x)))
    assert DRIVER.calls == {"launch": 3}
    same(result.numpy(), 8 * data(100))


def test_the_context_is_usable_after_a_bounds_error():
    table = vd.to_device(data(5))
    with pytest.raises(vd.BoundsError):
        take(table, np.int32([0, 5]))
    same(take(table, np.int32([4, 0])).numpy(), data(5)[[4, 0]])


def test_a_block_may_ask_for_much_shared_memory():
    source = """
    extern "C" __global__ void far(long long *x) {
      extern __shared__ __align__(16) unsigned char vd_shared[];
      long long *room = (long long *)vd_shared;
      room[12000 + threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      x[threadIdx.x] = room[12001 - threadIdx.x];
    }"""
    (launch,) = card().load(source, [DeviceFunction("far", 1, 2, 100_000)])
    x = View.uploaded(card(), np.int64([1, 2]))
    launch((1, 1, 1), x.address.to_bytes(8, "little"))
    same(x.downloaded(), np.int64([2, 1]))


@pytest.mark.parametrize("kind", KINDS)
def test_an_input_is_read_in_place_between_its_owners_writes(kind):
    for _ in range(2):  # The second call takes the shortcut.
        x = kind(data(100))
        result = twice(x)
        x.write(np.zeros(100))
        x.read()
        assert (result.target, DRIVER.calls["upload"]) == ("cuda", 0)
        same(result.numpy(), 2 * data(100))


@pytest.mark.parametrize("kind", KINDS)
def test_out_is_written_in_place_between_its_owners_write_and_read(kind):
    x = vd.to_device(data(100))
    for _ in range(2):
        out = kind(np.ones(200, np.float32), lambda base: base[::2])
        assert twice(x, out=out) is out
        same(out.read(), np.stack([2 * data(100), np.ones(100, np.float32)], 1).ravel())


@pytest.mark.parametrize("kind", [WithInterface, Tensor])
def test_the_host_does_not_wait_for_a_known_stream(kind):
    twice(kind(data(100)))
    assert (DRIVER.calls["wait"], DRIVER.calls["synchronize"]) == (2, 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "view", [lambda x: x[:64], lambda x: x[1:65], lambda x: x[127::-2], lambda x: x[:0]]
)
def test_any_strides_and_alignment(kind, view):
    """After the first, the dense code and its wide loads are there to be wrongly chosen."""
    base = data(128)
    same(twice(kind(base, view)).numpy(), 2 * view(base))
    same(twice.reference(kind(base, view)), 2 * view(base))


def test_elements_that_are_not_aligned():
    base, odd = np.arange(17, dtype=np.uint8), lambda x: x[1:].view(np.int32)
    same(twice(WithInterface(base, odd)).numpy(), 2 * odd(base))
    with pytest.raises(vd.ShapeError, match="not aligned"):
        twice(odd(base), out=WithInterface(base, odd))


@pytest.mark.parametrize("kind", [WithDlpack, Tensor])
def test_bfloat16(kind):
    x = data(3).astype(ml_dtypes.bfloat16)
    same(twice(kind(x)).numpy(), x + x)


def test_out_may_be_an_input_without_a_visit_to_the_host():
    x = WithInterface(data(300))
    vd.kernel(lambda x: x[::-1] + 0)(x, out=x)
    same(x.read(), data(300)[::-1])
    assert DRIVER.calls["download"] == 0


@pytest.mark.parametrize("kind", [WithInterface, WithDlpack])
def test_an_out_that_cannot_be_written_is_refused(kind):
    x, out = vd.to_device(data(100)), kind(data(100))
    twice(x, out=out)
    out.array.flags.writeable = False
    with pytest.raises(vd.ShapeError, match="read-only"):
        twice(x, out=out)
    repeated = lambda base: np.lib.stride_tricks.as_strided(base, strides=(0,))
    twice(x, out=kind(data(200), lambda base: base[::2]))
    with pytest.raises(vd.ShapeError, match="elements that share memory"):
        twice(x, out=kind(data(100), repeated))


@pytest.mark.parametrize("kind", [WithInterface, WithDlpack])
def test_other_element_types_are_refused(kind):
    with pytest.raises(vd.DefinitionError, match=f"this {kind.__name__}.*\n.*types are bool"):
        twice(kind(np.zeros(2, np.complex64)))


def test_a_kernel_runs_on_the_card_of_its_arrays():
    for ordinal in (0, 1, 0):
        result = twice(WithInterface(data(4), ordinal=ordinal))
        assert result.__dlpack_device__() == (dlpack.CUDA, ordinal)
        same(result.numpy(), 2 * data(4))
    assert twice(Tensor(data(0), ordinal=1)).__dlpack_device__() == (dlpack.CUDA, 1)
    with pytest.raises(vd.TargetError, match=r"on the GPUs \[0, 1\]"):
        take(vd.to_device(data(4)), WithDlpack(np.int32([0]), ordinal=1))


def test_so_it_does_for_a_frozen_parameter():
    result = twice(Parameter(data(4), ordinal=1))
    assert result.__dlpack_device__() == (dlpack.CUDA, 1)
    same(result.numpy(), 2 * data(4))


def test_so_it_does_for_managed_memory():
    x = WithDlpack(data(4), ordinal=1)
    x.__dlpack_device__ = lambda: (dlpack.CUDA_MANAGED, 0)
    assert twice(x).__dlpack_device__() == (dlpack.CUDA, 1)


def test_arrays_move_between_a_card_and_the_emulator_only_when_asked():
    table, at = vd.to_device(data(4)), vd.to_device(np.int32([3]), "cuda-emulator")
    with pytest.raises(vd.TargetError, match="on a GPU and on its emulator"):
        take(table, at)
    same(take.on("cuda-emulator")(table, at).numpy(), data(4)[3:])


def test_pycuda_arrays_and_its_context():
    pycuda, gpuarray = map(importlib.import_module, ("pycuda.driver", "pycuda.gpuarray"))
    context = pycuda.Device(1).retain_primary_context()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(context))  # pycuda cannot drop one cleanly.
    context.push()
    try:
        x, out = gpuarray.to_gpu(data(4)), gpuarray.empty(4, np.float32)
        twice(x, out=out)
        twice(vd.to_device(data(4)))
        assert (DRIVER.card, pycuda.Context.get_current()) == (1, context)
        same(out.get(), 2 * data(4))
        del x, out
    finally:
        context.pop()


def test_an_array_of_another_context_is_refused():
    pycuda, gpuarray = map(importlib.import_module, ("pycuda.driver", "pycuda.gpuarray"))
    pycuda.init()
    context = pycuda.Device(0).make_context()
    try:
        x = gpuarray.to_gpu(data(4))
        with pytest.raises(vd.TargetError, match="primary context.*\n.*pycuda.autoprimaryctx"):
            twice(x)
        x.gpudata.free()
    finally:
        context.detach()


@pytest.mark.parametrize("is_cuda", [True, False])
def test_a_tensor_that_is_negated_lazily_is_refused(is_cuda):
    x = Tensor(data(3))
    x.is_neg, x.is_cuda = lambda: True, is_cuda
    with pytest.raises(vd.DefinitionError, match="resolve_neg"):
        twice(x)


def test_a_tensor_with_no_memory_is_refused():
    x = Tensor(data(3))
    x.data_ptr = lambda: 0
    with pytest.raises(vd.DefinitionError, match="a shape but no memory"):
        twice(x)


@pytest.mark.parametrize("order", "|<>")
def test_single_bytes_may_have_any_byte_order(order):
    x = WithInterface(data(3, dtype=np.int8))
    interface = x.__cuda_array_interface__ | {"typestr": f"{order}i1"}
    result = twice(SimpleNamespace(__cuda_array_interface__=interface))
    same(result.numpy(), 2 * data(3, dtype=np.int8))


def _exported(array, **changes):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__ | changes)


@pytest.mark.parametrize("stream", [None, 0, 1, 2])
def test_no_stream_and_the_default_streams_need_no_wait(stream):
    x = WithInterface(data(3))
    x.read()
    same(twice(_exported(x, stream=stream)).numpy(), 2 * data(3))
    assert (DRIVER.calls["wait"], DRIVER.calls["synchronize"]) == (0, 0)


class WithBoth(WithDlpack):
    """As JAX's, whose interface names no stream."""

    mask = None

    @property
    def __cuda_array_interface__(self):
        return self.array.__array_interface__ | {"version": 2, "mask": self.mask}


def test_a_mask_is_refused_whichever_protocol_would_serve():
    x, mask = WithBoth(data(3)), WithInterface(np.ones(3, bool))
    same(twice(x).numpy(), 2 * data(3))
    x.mask = mask
    for masked in x, _exported(x), _exported(x, version=3, stream=None):
        with pytest.raises(vd.DefinitionError, match="its mask would be ignored"):
            twice(masked)


@pytest.mark.parametrize("version, address", [(3, 0), (2, 0), (1, None), (0, 12345)])
def test_the_address_of_an_empty_array_is_not_looked_up(version, address):
    """Before version 2 it could be anything."""
    x = _exported(WithOldInterface(data(0, 3)), version=version, data=(address, False))
    same(twice(x).numpy(), data(0, 3))


def test_the_stream_of_an_empty_array_is_left_alone():
    """Nothing tells its card, and an event of one card cannot be recorded on another's stream."""
    x = _exported(WithInterface(data(0), ordinal=1), data=(0, False))
    same(twice(x).numpy(), data(0))
    assert DRIVER.calls["record"] == 0


def test_an_empty_out_suits_any_card():
    x = WithInterface(data(4), ordinal=1)
    out = _exported(WithInterface(data(0), ordinal=1), data=(0, False))
    assert vd.kernel(lambda x: x[:0] + 1)(x, out=out) is out


def test_an_empty_result_offers_the_null_address():
    assert twice(vd.to_device(data(0, 3))).__cuda_array_interface__["data"] == (0, False)


def test_a_host_array_may_deny_the_interface_with_any_error():
    class OnHost:
        __dlpack__, __dlpack_device__ = data(3).__dlpack__, data(3).__dlpack_device__

        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("it is only defined for GPU buffers")

    same(twice(OnHost()), 2 * data(3))


def test_gradients_and_checks_take_foreign_arrays():
    x = WithInterface(data(5))
    same(vd.grad(vd.kernel(lambda x: (x * x).sum()))(x).numpy(), 2 * data(5))
    vd.check(twice, x, against=lambda x: WithInterface(2 * data(5)))
    with pytest.raises(AssertionError, match="differs"):
        vd.check(twice, x, against=lambda x: x)


def test_a_result_offers_the_interface():
    interface = twice(vd.to_device(data(2, 3))).__cuda_array_interface__
    address, is_read_only = interface.pop("data")
    assert interface.pop("stream") == LEGACY
    assert interface == {"version": 3, "shape": (2, 3), "strides": None, "typestr": "<f4"}
    DRIVER.stream(LEGACY).finish()
    assert (ctypes.string_at(address, 24), is_read_only) == ((2 * data(2, 3)).tobytes(), False)


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("dtype, code", [(np.bool_, 6), (np.int8, 0), (ml_dtypes.bfloat16, 4)])
def test_a_result_offers_dlpack(dtype, code, version):
    x, stream = data(2, 3).astype(dtype), DRIVER.new_stream()
    capsule = vd.to_device(x).__dlpack__(stream=stream, max_version=version)
    vd.to_device(np.zeros_like(x)).numpy()  # It must not take the capsule's memory.
    tensor = dlpack.tensor_in(capsule)
    assert (tensor.device_type, tensor.code, tensor.bits) == (2, code, 8 * x.itemsize)
    assert tensor.shape[: tensor.ndim] == [2, 3]
    DRIVER.stream(stream).finish()
    assert ctypes.string_at(tensor.data, x.nbytes) == x.tobytes()


def test_dlpack_makes_the_consumer_wait():
    x, stream = vd.to_device(np.int32([7, 8, 9])), DRIVER.new_stream()
    capsule = x.__dlpack__(stream=stream)
    DRIVER.stream(stream).finish()
    assert ctypes.string_at(dlpack.tensor_in(capsule).data, 12) == np.int32([7, 8, 9]).tobytes()


def test_dlpack_copies_when_asked():
    x = vd.to_device(data(3))
    shared, copied = (x.__dlpack__(max_version=(1, 0), copy=each) for each in (None, True))
    assert [dlpack._versioned(each).flags for each in (shared, copied)] == [0, 2]
    DRIVER.stream(LEGACY).finish()
    first, second = dlpack.tensor_in(shared).data, dlpack.tensor_in(copied).data
    assert first != second
    assert ctypes.string_at(second, 12) == data(3).tobytes()
    with pytest.raises(BufferError, match="only to its own GPU or to the CPU"):
        x.__dlpack__(dl_device=(dlpack.CUDA, 1))


def test_dlpack_gives_an_empty_result_no_address():
    capsule = vd.to_device(data(0, 3)).__dlpack__()
    assert dlpack.tensor_in(capsule).data == 0


def test_memory_is_not_reused_while_a_borrower_may_read_it():
    stream, seen = DRIVER.new_stream(), []
    capsule = vd.to_device(data(3)).__dlpack__(stream=stream)
    address = dlpack.tensor_in(capsule).data
    DRIVER.stream(stream).give(lambda: seen.append(ctypes.string_at(address, 12)))
    del capsule
    other = vd.to_device(np.zeros(3, np.float32))
    assert other.__cuda_array_interface__["data"][0] == address
    other.numpy()
    DRIVER.stream(stream).finish()
    assert seen == [data(3).tobytes()]


def test_a_full_card_gives_back_spare_blocks_first(monkeypatch):
    vd.release_device_memory()
    held = DRIVER.held
    monkeypatch.setattr(DRIVER, "capacity", held + 3_000_000)
    vd.to_device(np.zeros(2_000_000, np.uint8))
    kept = vd.to_device(np.ones(1_500_000, np.uint8))
    with pytest.raises(MemoryError, match="the GPU's memory is full"):
        vd.to_device(np.zeros(2_000_000, np.uint8))
    assert kept.numpy().all()
    del kept
    gc.collect()
    vd.release_device_memory()
    assert DRIVER.held <= held


def test_spare_blocks_make_room_for_a_module(monkeypatch):
    x, load = vd.to_device(data(3)), DRIVER.load
    vd.to_device(np.zeros(2_000_000, np.uint8))
    full = DRIVER.held

    def needing_memory(*arguments):
        if DRIVER.held >= full:
            raise MemoryError
        load(*arguments)

    monkeypatch.setattr(DRIVER, "load", needing_memory)
    same(vd.kernel(lambda x: x * 77)(x).numpy(), data(3) * 77)


def test_a_copy_stays_on_its_card():
    y = twice(Tensor(data(3), ordinal=1))
    for z in copy.copy(y), copy.deepcopy(y):
        assert z.__dlpack_device__() == (2, 1)
        assert z.__cuda_array_interface__["data"] != y.__cuda_array_interface__["data"]
        same(z.numpy(), y.numpy())


def test_a_check_gives_numpy_the_arrays_on_the_host():
    vd.check(twice, vd.to_device(data(3)), against=lambda x: x + x)


def test_an_error_of_the_driver_is_a_target_error(monkeypatch):
    monkeypatch.setattr(DRIVER, "launch", None)
    with pytest.raises(vd.TargetError, match=r"^cases.py:\d+: .*cuLaunchKernel failed"):
        twice.on("cuda")(data(3))
    DRIVER.refusals.clear()


@pytest.mark.filterwarnings("error")
def test_any_thread_may_call_and_drop():
    before, kernels = set(DRIVER.modules), [vd.kernel(lambda x: x * 3)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: kernels[0](vd.to_device([n] * 9)), range(40)))
    assert [each.numpy()[8] for each in results] == list(range(0, 120, 3))
    assert set(DRIVER.modules) - before
    result = weakref.ref(results[0])
    kernels[0].cycle = kernels[0]
    dropper = threading.Thread(target=lambda: (kernels.clear(), results.clear(), gc.collect()))
    dropper.start()
    dropper.join()
    assert result() is None
    assert not set(DRIVER.modules) - before
