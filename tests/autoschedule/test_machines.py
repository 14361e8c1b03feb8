"""The schedules for other machines are legal and right, at the benchmark's sizes."""

import re

import pytest

from benchmarks.workloads import WORKLOADS
from lower.scheduled import innermost_loops, use_machine
from vecdsl import target


@pytest.mark.parametrize("workload", WORKLOADS.values(), ids=WORKLOADS)
def test_avx2_code_and_a_schedule_for_neon_give_the_right_result(monkeypatch, workload):
    arguments = workload.arguments("cpu")
    reference = workload.reference(arguments)
    with monkeypatch.context() as patch:
        patch.setattr("vecdsl.jit.lowered.current", lambda: target.MACHINES["neon"])
        for_neon = workload.kernel.lower(*arguments)
        assert "%rsp" not in for_neon.assembly
    use_machine(monkeypatch, "avx2")
    for kernel in (workload.kernel, workload.kernel.with_schedule(for_neon.schedule)):
        workload.compare(kernel.compile(*arguments)(*arguments), reference)


@pytest.mark.parametrize("name", ["matmul", "convolution", "attention", "solve", "nearest"])
def test_register_tiles_fit_in_sixteen_registers(monkeypatch, name):
    use_machine(monkeypatch, "avx2")
    assembly = WORKLOADS[name].kernel.lower(*WORKLOADS[name].specs("cpu")).assembly
    hottest = max(innermost_loops(assembly), key=lambda body: body.count("vfmadd"))
    assert hottest.count("vfmadd") + hottest.count("vsub") >= 10
    assert not re.search(r"%ymm\d+, -?\d*\(%r[sb]p\)", hottest)
