import pytest

import vecdsl as vd
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime.cuda import nvrtc

SOURCE = """
extern "C" __global__ void plain(float *x) { x[0] = x[1] * x[2] + x[3]; }

extern "C" __global__ void plain_tile(float *x) {
  __shared__ float tile[100];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[99 - threadIdx.x];
}

extern "C" __global__ void indexed(int *x) {
  int table[50];
  for (int i = 0; i < 50; i++) table[x[i]] = i;
  x[0] = table[x[50]];
}

extern "C" __global__ void __launch_bounds__(1024, 2) crowded(volatile float *x) {
  float held[64];
  #pragma unroll
  for (int i = 0; i < 64; i++) held[i] = x[i];
  #pragma unroll
  for (int i = 0; i < 64; i++) x[i] = held[63 - i];
}
"""


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_each_function_gets_its_own_figures(architecture):
    binary = nvrtc.binary_of(SOURCE, architecture)
    assert binary.cubin.startswith(b"\x7fELF")
    assert f".target {architecture}" in binary.ptx
    plain, tile, indexed, crowded = (
        binary.resources(DeviceFunction(name, 1, 100, 7))
        for name in ("plain", "plain_tile", "indexed", "crowded")
    )
    assert plain._replace(registers=0) == ("plain", 100, 0, 0, 0, 7)
    assert 0 < plain.registers < crowded.registers <= 32
    assert tile.shared_bytes == 407
    assert (indexed.spill_bytes, indexed.local_bytes) == (0, 200)
    assert crowded.spill_bytes >= 4 * 32


def test_nothing_contracts_unasked():
    ptx = nvrtc.binary_of(SOURCE, "sm_90").ptx
    assert "mul.rn.f32" in ptx
    assert "fma" not in ptx


def test_a_binary_comes_from_the_disk_cache(monkeypatch):
    first = nvrtc.binary_of(SOURCE, "sm_90")
    monkeypatch.setattr(nvrtc, "_compiled", lambda *_: pytest.fail("it was compiled again"))
    assert nvrtc.binary_of(SOURCE, "sm_90") == first


def test_an_error_gives_the_log():
    with pytest.raises(vd.TargetError, match='(?s)for sm_90.*kernel.cu.1.*"nothing" is undefined'):
        nvrtc.binary_of("__global__ void f() { nothing(); }", "sm_90")


def test_without_nvrtc_the_error_says_what_to_install(fresh_process):
    printed = fresh_process("""
        import sys
        sys.modules["cuda.bindings.nvrtc"] = None
        from vecdsl.runtime.cuda import nvrtc
        try:
            nvrtc.binary_of("", "sm_90")
        except nvrtc.TargetError as error:
            print(error)
    """)
    assert "pip install 'vecdsl[nvrtc]'" in printed
