"""Code for NEON, run under qemu-user and compared with this machine's."""

import ml_dtypes
import numpy as np

import vecdsl as vd
from benchmarks.workloads import WORKLOADS
from example_kernels import data, same, take
from export.c_programs import needs_qemu, results_in_c

pytestmark = needs_qemu


def any_size(kernel, *arrays):
    return kernel.compile(*[vd.Spec((None,) * x.ndim, x.dtype) for x in arrays]), arrays


def test_workloads(tmp_path):
    workloads = [WORKLOADS[name] for name in ("softmax", "blur", "histogram", "matmul")]
    calls = [(w.kernel.compile(*w.arguments("small")), w.arguments("small")) for w in workloads]
    for got, want in results_in_c(tmp_path, calls, "neon"):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-5 * np.abs(want).max())


def test_math_functions(tmp_path):
    functions = vd.kernel(lambda x: (vd.exp(x), vd.log(x), vd.sin(x), vd.tanh(x), vd.rsqrt(x)))
    x = np.array([*np.linspace(-90, 90, 201), 0, -0.0, 1e-40, 1e30, np.inf, -np.inf, np.nan], "f")
    for got, want in results_in_c(tmp_path, [any_size(functions, x)], "neon"):
        np.testing.assert_array_equal(np.isnan(got), np.isnan(want))
        np.testing.assert_array_max_ulp(got[~np.isnan(want)], want[~np.isnan(want)], 8)


def test_halves_masks_and_tails_in_shared_libraries(tmp_path):
    @vd.kernel
    def mixed(half, brain):
        wide = vd.extend(half)
        shifted = vd.func(half.shape, lambda i: vd.where(brain[i] > 0, wide[i + 2], half[i]))
        return shifted / 3, brain / 3, (half * 99).astype(np.int8)

    schedule = vd.Schedule()
    schedule["taken"].split("i", 16).parallel("io").vectorize("ii")
    calls = [
        any_size(mixed, data(37, dtype=np.float16), data(37, dtype=ml_dtypes.bfloat16)),
        any_size(take.with_schedule(schedule), data(9), data(1003, dtype=np.int32) + 4),
    ]
    for got, want in results_in_c(tmp_path, calls, "neon", ".so"):
        same(got, want)
