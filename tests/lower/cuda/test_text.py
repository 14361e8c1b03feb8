"""What GPU schedules turn into, and which of them are refused. Nothing here runs."""

import re

import numpy as np
import pytest

import vecdsl as vd
from gpu import subjects
from gpu.running import lowered
from gpu.subjects import blur, counted, doubled, matmul, scheduled, spreading, sums


def lower(kernel, directives, *shapes, **options):
    specs = [vd.Spec(shape, np.float32) for shape in shapes]
    return lowered(scheduled(kernel, directives), *specs, **options)


def test_a_register_tile_has_two_barriers_and_no_local_memory():
    code = lower(matmul, subjects.REGISTER_TILES, (100, 64), (64, 64))
    (used,) = code.resources
    assert (used.threads, used.spill_bytes, used.local_bytes) == (64, 0, 0)
    assert used.shared_bytes >= 2 * 32 * 8 * 4
    whole = lower(matmul, subjects.REGISTER_TILES, (64, 64), (64, 64))
    assert whole.source.count("__syncthreads") == 2


def test_a_vectorized_loop_moves_16_bytes_at_once():
    ptx = lower(doubled, subjects.VECTORS, (1024,)).assembly
    assert set(re.findall(r"(ld|st)\.global(?:\.nc)?\.(\w+)", ptx)) == {("ld", "v4"), ("st", "v4")}


def test_a_warp_combines_by_shuffles_alone_and_a_block_through_shared_memory():
    warp = lower(sums, subjects.WARP_PER_ROW, (8, 100)).source
    assert "shuffle_down<32>" in warp
    assert "__sync" not in warp
    assert "__shared__" not in warp
    block = lower(sums, subjects.BLOCK_PER_ROW, (8, 100)).source
    assert "shuffle_down<32>" in block
    assert block.count("__syncthreads") == 1


def test_a_small_scatter_has_bins_in_each_block():
    ptx = lower(counted, "", (1 << 24,)).assembly
    assert re.search(r"(atom|red)\.shared\.add\.u32", ptx)
    assert re.search(r"(atom|red)\.global\.add\.u64", ptx)


def test_a_serial_loop_around_blocks_stays_on_the_host():
    source = lower(spreading, subjects.LAUNCH_PER_STEP, (6, 64)).source
    assert "for (" not in source


@pytest.mark.parametrize("size, is_wide", [(1 << 20, False), (1 << 33, True), (None, True)])
def test_offsets_have_64_bits_only_where_they_may_need_them(size, is_wide):
    assert ("int64" in lower(doubled, 's["y"].gpu_tile(i=256)', (size,)).source) == is_wide


def test_more_than_48_kb_of_shared_memory_is_asked_for_at_the_launch():
    code = lower(blur, subjects.LARGE_TILES, (256, 256))
    assert "extern __shared__" in code.source
    assert code.resources[0].shared_bytes >= 130 * 128 * 4


@pytest.mark.parametrize("architecture, limit", [("sm_80", 166_912), ("sm_90", 232_448)])
def test_too_much_shared_memory(architecture, limit):
    directives = subjects.LARGE_TILES.replace("128", "256")
    with pytest.raises(vd.ScheduleError, match=rf"(?s)shared memory.*'rows'.*limit is {limit}"):
        lower(blur, directives, (512, 512), architecture=architecture)


@pytest.mark.parametrize(
    "kernel, directives, cause",
    [
        (blur, 's["out"].gpu_tile(y=64, x=32)', r"(?s)2048 threads.*limit is 1024"),
        (blur, 's["out"].gpu_threads("x")', r"(?s)2000 threads.*limit is 1024"),
        (blur, 's["out"].parallel("y")', "gpu_blocks or gpu_threads"),
        (blur, 's["out"].tile(y=2, x=2).gpu_blocks("yo", "xo", "yi", "xi")', "limit is 3"),
        (spreading, 's["u"].gpu_blocks("t")', "cannot run loop 't' of 'u' in GPU blocks"),
        (
            blur,
            's["out"].gpu_tile(y=4, x=4); s["rows"].compute_at("out", "xi").store_at("out", "xo")',
            "would overwrite it",
        ),
    ],
)
def test_refusals(kernel, directives, cause):
    with pytest.raises(vd.ScheduleError, match=cause):
        lower(kernel, directives, (100, 2000))


def test_gpu_directives_are_refused_on_a_cpu():
    s = vd.Schedule()
    s["y"].gpu_tile(i=32)
    with pytest.raises(vd.ScheduleError, match=r'vd.Schedule\("cuda"\)'):
        doubled.with_schedule(s)(np.ones(3))
