"""The benchmark's workloads, with their automatic schedules."""

import pytest

from benchmarks.workloads import WORKLOADS
from gpu.running import TARGET, lowered
from vecdsl.target import GPUS


@pytest.mark.parametrize("name", WORKLOADS)
def test_result_at_an_awkward_size(name):
    workload = WORKLOADS[name]
    arguments = workload.arguments("small")
    workload.check(workload.kernel.on(TARGET)(*arguments), arguments)


@pytest.mark.parametrize("architecture", GPUS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_nothing_is_in_local_memory_at_full_size(name, architecture):
    workload = WORKLOADS[name]
    resources = lowered(
        workload.kernel, *workload.specs("gpu"), architecture=architecture
    ).resources
    assert resources
    assert not [each for each in resources if each.spill_bytes or each.local_bytes]
