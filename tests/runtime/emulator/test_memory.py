"""Accesses that are out of range or misaligned, or that read what nothing has set."""

import struct

import numpy as np
import pytest

from runtime.emulator.launching import PRELUDE, constant, fault, ints, run
from vecdsl.errors import TargetError
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime.emulator import emulator

GIVEN, OUT = "the buffer of parameter 'given' (252 bytes)", "the buffer of parameter 'out' (252"


def planted(statement, before=""):
    """The report when thread 5 of the second block runs `statement`, where `n` is 63."""
    body = f"{before}\nif (b == 1 && t == 5) {{ {statement} }}"
    arrays = {"given": constant(ints(63)), "out": ints(63)}
    text = fault(body, grid=(2, 1, 1), dynamic_bytes=40, n=63, **arrays)
    assert statement in text
    return text


@pytest.mark.parametrize(
    "statement, what",
    [
        ("*out = given[n];", f"reads 4 bytes at byte 252 of {GIVEN}"),
        ("*out = given[-1];", f"reads 4 bytes at byte -4 of {GIVEN}"),
        ("out[n] = 1;", f"writes 4 bytes at byte 252 of {OUT}"),
        ("out[n << 40] = 1;", "writes 4 bytes at address 0x"),
        ("*(int *)(n - 63) = 1;", "writes 4 bytes at address"),
        ("*out = vd::load<4>(given + 60).v[0];", f"reads 16 bytes at byte 240 of {GIVEN}"),
        ("*out = ((const vd::pack<int, 4> *)given)[15].v[3];", "reads 4 bytes at byte 252"),
        ("vd::store<2>(out + 62, {});", f"writes 8 bytes at byte 248 of {OUT}"),
        ("atomicAdd(out + n, 1);", "atomically updates 4 bytes at byte 252"),
        ("atomicCAS(out + n, 1, 2);", "atomically updates 4 bytes at byte 252"),
        ("*out = ((volatile int *)out)[n];", "reads as volatile 4 bytes at byte 252"),
        ("vd_shared[40] = 1;", "writes 1 byte at byte 40 of shared array 'vd_shared' (40 bytes)"),
        ("__shared__ int a[63], c[9]; *(a + n) = 1;", "writes 4 bytes at byte 252 of shared array"),
        ("__shared__ int a[2][63]; a[0][n] = 1;", "uses index 63 in an array of type 'int [63]'"),
        ("float a[63]; a[n] = 1;", "uses index 63 in an array of type 'float [63]'"),
        ("float a[4] = {}; *out = a[t - 6];", "uses index -1 in an array"),
        ("vd::pack<int, 4> p = {}; *out = p.v[t - 1];", "uses index 4 in an array"),
    ],
)
def test_out_of_range(statement, what):
    assert f"an access out of range: thread 5 of block (1, 0, 0) {what}" in planted(statement)


@pytest.mark.parametrize(
    "statement, what",
    [
        ("*out = vd::load<4>(given + 2).v[0];", f"16 bytes, but is at byte 8 of {GIVEN}"),
        ("vd::store<2>(out + 1, {});", f"8 bytes, but is at byte 4 of {OUT}"),
        ("*(double *)(vd_shared + 4) = 1;", "8 bytes, but is at byte 4 of shared array"),
        ("__align__(16) int a[8]; vd::store<4>(a + 2, {});", "in local memory"),
        ("atomicAdd((double *)(out + 1), 1.0);", "atomically updates 8 bytes at byte 4"),
    ],
)
def test_misaligned(statement, what):
    text = planted(statement)
    assert "a misaligned access: thread 5 of block (1, 0, 0)" in text
    assert what in text


@pytest.mark.parametrize(
    "statement, what",
    [
        ("*out = a[63];", "reads 4 bytes at byte 252 of shared array 'a'"),
        ("*out = vd::load<4>(a + 60).v[0];", "reads 16 bytes at byte 240"),
        ("atomicAdd(a + 63, 1);", "atomically updates 4 bytes at byte 252"),
        ("atomicCAS(a + 63, 1, 2);", "atomically updates 4 bytes at byte 252"),
        ("*out = *(volatile int *)(a + 63);", "reads as volatile 4 bytes at byte 252"),
        ("vd_shared[0] = 1; *out = *(int *)vd_shared;", "reads 4 bytes at byte 0"),
    ],
)
def test_shared_memory_is_unset_in_each_block(statement, what):
    before = "__shared__ __align__(16) int a[64]; if (t < 64 - b) a[t] = 1; __syncthreads();"
    text = planted(statement, before)
    assert f"a read of unset shared memory: thread 5 of block (1, 0, 0) {what}" in text


def test_a_fault_in_an_inlined_function_names_the_call_and_the_array():
    prelude = """namespace vd { template <typename T> __device__ __forceinline__ T first() {
        __shared__ T partials[2];
        return partials[0];
    } }\n"""
    text = fault("*out = vd::first<int>();", prelude=prelude, out=ints())
    assert "shared array 'partials' (8 bytes) on line 3, called from line 7" in text


def test_a_swap_may_overhang_a_buffer_but_not_change_what_is_beyond():
    body = "vd::add_byte(out + at, 3);"
    assert run(body, at=4, out=np.zeros(5, np.uint8)).tolist() == [0, 0, 0, 0, 192]
    for at in (5, 8):
        assert "an access out of range" in fault(body, at=at, out=np.zeros(5, np.uint8))


def test_a_struct_needs_only_its_own_alignment():
    prelude = PRELUDE + "struct pair { long long a, b; };\n"
    out = run("*(pair *)(out + 1) = {1, 2};", threads=1, prelude=prelude, out=np.int64([0, 0, 0]))
    assert out.tolist() == [0, 1, 2]


def test_dropped_memory_is_out_of_range():
    device = emulator()
    source = 'extern "C" __global__ void clear(int *out) { *out = 0; }'
    (clear,) = device.load(source, [DeviceFunction("clear", 1, 1, 0)])
    memory = device.allocate(4)
    parameters = struct.pack("q", memory.address)
    clear((1, 1, 1), parameters)
    del memory
    with pytest.raises(TargetError, match="an access out of range"):
        clear((1, 1, 1), parameters)


def test_fresh_memory_is_aligned_and_not_zero():
    device, seen = emulator(), np.zeros(3, np.float32)
    memory = device.allocate(seen.nbytes)
    device.download(seen, memory.address)
    assert memory.address % 16 == 0
    assert seen.all()


def test_a_copy_stays_inside_one_allocation():
    device = emulator()
    memory = device.allocate(12)
    device.upload(memory.address + 4, ints(2))
    with pytest.raises(TargetError, match="the 12 bytes at 0x.* are not all in one live"):
        device.upload(memory.address + 4, ints(3))
    with pytest.raises(TargetError, match="the 16 bytes at 0x.* are not all in one live"):
        device.download(ints(4), memory.address)


@pytest.mark.parametrize("size", [2**60, 2**64])
def test_too_much_memory(size):
    with pytest.raises(MemoryError, match=f"cannot allocate {size:,} bytes"):
        emulator().allocate(size)
