"""Any name may reach the emitted text, in which it must mean nothing."""

import vecdsl as vd
from gpu.running import check, integers

NAMES = (
    *("float", "threadIdx", "__syncthreads", "main", "expf", "NULL", "2d", "größe", "a b", "a_b"),
    *("x */ y", 'say "so"', "two\nlines", "ends in \\", "%d{0}", "??/"),
)


def test_names_of_stages_parameters_and_loops():
    @vd.kernel
    def volatile(int, blockIdx):
        stage = int
        for name in NAMES:
            element = lambda double, warpSize, before=stage: before[double, warpSize] + blockIdx[0]
            stage = vd.func(int.shape, lambda do, warpSize: element(do, warpSize), name=name)  # noqa: B023
        return vd.func(int.shape[0], lambda auto: vd.sum(5, lambda π: stage[auto, π]), name="max")

    s = vd.Schedule("cuda")
    for name in NAMES:
        s[name].gpu_blocks("do").gpu_threads("warpSize")
    check(volatile.with_schedule(s), integers(3, 5), integers(1) + 9)
