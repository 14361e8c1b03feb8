import numpy as np
import pytest

import vecdsl as vd
from benchmarks.workloads import WORKLOADS
from gpu.choices import CHOICES
from gpu.running import lowered
from gpu.subjects import blur, scheduled
from vecdsl.target import GPUS


@pytest.mark.parametrize("name", CHOICES)
def test_each_choice_is_made(name):
    choice = CHOICES[name]
    kernel, specs = vd.kernel(choice.function), [vd.Spec(s, np.float32) for s in choice.shapes]
    code = lowered(kernel, *specs)
    assert choice.shows in str(code.schedule)
    assert code.source.count("__global__") == choice.functions
    assert lowered(kernel.with_schedule(code.schedule), *specs).source == code.source


@pytest.mark.parametrize("architecture", GPUS)
@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_keep_nothing_in_local_memory(name, architecture):
    workload = WORKLOADS[name]
    code = lowered(workload.kernel, *workload.specs("gpu"), architecture=architecture)
    assert code.resources
    assert not [each for each in code.resources if each.spill_bytes or each.local_bytes]


@pytest.mark.parametrize("name", ["chain", "gelu", "softmax", "layer-norm", "lstm-vjp", "harris"])
def test_workloads_that_are_one_launch(name):
    workload = WORKLOADS[name]
    assert lowered(workload.kernel, *workload.specs("gpu")).source.count("__global__") == 1


def test_a_reader_whose_loop_is_named_still_gets_blocks_and_threads():
    kernel = scheduled(blur, 's["rows"].compute_at("out", "y").gpu_threads("x")')
    loops = lowered(kernel, vd.Spec((9, 2000), np.float32)).loops
    assert "block for out.y" in loops
    assert "thread for out.x" in loops


def test_a_product_of_unknown_size_keeps_no_partial_results():
    specs = [vd.Spec((None, None), np.float32)] * 2
    assert lowered(vd.kernel(lambda a, b: a @ b), *specs).source.count("__global__") == 1


@pytest.mark.parametrize("shape", [(0, 0), (4, 1, 0, 0), (3, 1, 1)])
def test_a_short_axis_on_which_a_recurrence_depends_stays_inside_its_steps(shape):
    assert "columns" in lowered(vd.ops.cholesky, vd.Spec(shape, np.float32)).schedule
