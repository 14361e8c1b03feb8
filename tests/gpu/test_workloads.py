"""The benchmark's workloads, with their automatic schedules."""

import pytest

from benchmarks.workloads import WORKLOADS
from gpu.running import TARGET


@pytest.mark.sanitized
@pytest.mark.parametrize("name", WORKLOADS)
def test_result_at_an_awkward_size(name):
    workload = WORKLOADS[name]
    arguments = workload.arguments("small")
    workload.check(workload.kernel.on(TARGET)(*arguments), arguments)
