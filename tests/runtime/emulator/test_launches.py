import re
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from runtime.emulator.launching import constant, fault, ints, run
from vecdsl.errors import TargetError
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime import cache
from vecdsl.runtime.emulator import emulator

ONE = (1, 1, 1)
REVERSE = """
    __shared__ int row[64];
    row[t] = out[t];
    if (t < waiting) __syncthreads();
    out[t] = row[63 - t];"""


def reverses():
    values = np.arange(64, dtype=np.int32)
    return run(REVERSE, waiting=64, out=values.copy()).tolist() == values[::-1].tolist()


def test_a_tiled_product_with_millions_of_accesses():
    body = """
        __shared__ __align__(16) float left[16][16];
        float (*right)[16] = reinterpret_cast<float (*)[16]>(vd_shared);
        const int x = t % 16, y = t / 16, i = 16 * blockIdx.y + y, j = 16 * b + x;
        float sums[2] = {};
        for (int start = 0; start < n; start += 16) {
            left[y][x] = i < n && start + x < n ? a[i * n + start + x] : 0;
            right[y][x] = j < n && start + y < n ? a[(start + y) * n + j] : 0;
            __syncthreads();
            #pragma unroll
            for (int k = 0; k < 16; k++) {
                const auto four = vd::load<4>(&left[y][k & ~3]);
                sums[k % 2] = fmaf(four.v[k % 4], right[k][x], sums[k % 2]);
            }
            __syncthreads();
        }
        if (i < n && j < n) out[i * n + j] = scale * (sums[0] + sums[1]);"""
    a = constant(np.random.default_rng(0).integers(-9, 9, (100, 100)).astype(np.float32))
    shape = {"threads": 256, "grid": (7, 7, 1), "dynamic_bytes": 1024}
    out = run(body, **shape, n=100, scale=0.5, a=a, out=np.zeros_like(a))
    np.testing.assert_array_equal(out, a @ a / 2)


def test_every_thread_of_a_grid_runs_once():
    body = """
        int i = ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + b) * blockDim.x + t;
        out[i] += i + gridDim.z;"""
    assert run(body, threads=5, grid=(2, 3, 4), out=ints(120)).tolist() == list(range(4, 124))


def test_a_launch_is_ordered_after_the_last_and_has_its_own_shared_arrays():
    source = """
        extern "C" __global__ void fill(int *out) {
            __shared__ int row[12000];
            out[blockIdx.x] = row[0] = blockIdx.x + 1;
        }
        extern "C" __global__ void gather(int *out) {
            __shared__ int row[12000];
            out[1] += row[11999] = out[0];
        }"""
    device, out = emulator(), ints(2)
    fill, gather = device.load(source, [DeviceFunction(f, 1, 1, 0) for f in ("fill", "gather")])
    memory = device.allocate(out.nbytes)
    fill((2, 1, 1), struct.pack("q", memory.address))
    gather(ONE, struct.pack("q", memory.address))
    device.download(out, memory.address)
    assert out.tolist() == [1, 3]


def test_it_works_after_a_fault_that_leaves_threads_waiting():
    for _ in range(3):
        assert "a data race" in fault(REVERSE, waiting=40, out=ints())
        assert reverses()


def test_python_threads_launch_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: reverses(), range(200)))


@pytest.mark.parametrize(
    "shape, cause",
    [
        ({"threads": 1025}, "a block has 1 to 1,024 threads, not 1,025"),
        ({"grid": (0, 1, 1)}, "a grid has 1 to 2,147,483,647 blocks along x, not 0"),
        ({"grid": (1, 1, 65_536)}, "a grid has 1 to 65,535 blocks along z, not 65,536"),
        ({"dynamic_bytes": 227 * 1024}, "232,448 bytes of shared memory, not 232,704"),
    ],
)
def test_the_limits_of_a_launch(shape, cause, monkeypatch):
    monkeypatch.setenv("VECDSL_GPU", "sm_90")
    assert cause in fault(REVERSE, **shape, waiting=64, out=ints())


def test_the_limit_on_static_shared_memory():
    text = fault("__shared__ char a[49000], c[153]; a[t] = c[t] = 0;")
    assert "static shared arrays may take 49,152 bytes, not 49,153" in text


@pytest.mark.parametrize(
    "threads, parameters, cause",
    [(33, 8, "launch bounds allow 32 threads, not 33"), (32, 16, "take 8 bytes, not 16")],
)
def test_a_launch_fits_its_function(threads, parameters, cause):
    source = 'extern "C" __global__ void __launch_bounds__(32) idle(long long n) {}'
    (idle,) = emulator().load(source, [DeviceFunction("idle", 1, threads, 0)])
    with pytest.raises(TargetError, match=f"cannot launch CUDA function 'idle':\n.*{cause}"):
        idle(ONE, bytes(parameters))


@pytest.mark.parametrize(
    "parameters, body, cause",
    [
        ("long long n", "missing();", r"kernel\.cu:1:\d+: error: .*missing"),
        ("int n", "", "each parameter must have 8 bytes"),
        ("", "", "the number of parameters is wrong"),
        ("long long n", "float a[1 << 18]; a[n] = 0;", "frame size"),
    ],
)
def test_text_that_does_not_compile(parameters, body, cause):
    source = f'extern "C" __global__ void wrong({parameters}) {{ {body} }}'
    with pytest.raises(TargetError, match=re.compile(f"cannot compile.*{cause}", re.DOTALL)):
        emulator().load(source, [DeviceFunction("wrong", 1, 1, 0)])


def test_no_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert re.search(r"needs g\+\+.*apt install g\+\+", fault("return;"))


def test_an_old_compiler(monkeypatch, tmp_path):
    (tmp_path / "g++").write_text("#!/bin/sh\necho 9.4.0\n")
    (tmp_path / "g++").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert re.search(r"cannot use .*Install g\+\+ 11 or later", fault("return;"))


def test_a_later_process_and_its_child_compile_nothing(fresh_process):
    source = """
        import os
        from runtime.emulator.launching import ints, run
        from vecdsl.runtime import cache

        cache.put = lambda *entry, put=cache.put: (put(*entry), print("compiled"))
        print(run("out[t] = t;", out=ints())[5], flush=True)
        if os.fork() == 0:
            os._exit(run("out[t] = t;", out=ints())[7])
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    first, second = (fresh_process(source, VECDSL_CACHE_DIR=str(cache.directory())) for _ in "12")
    assert first.split()[-3:] == ["compiled", "5", "7"]
    assert second.split() == ["5", "7"]
