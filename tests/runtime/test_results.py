"""The memory of large results."""

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, doubled, same

twice = vd.kernel(doubled)


def test_a_large_result_starts_on_a_cache_line_and_is_an_ordinary_array():
    a = data(100_003)
    results = [twice(a) for _ in range(12)]
    assert {each.ctypes.data % 64 for each in results} == {0}
    assert len({each.ctypes.data for each in results}) == 12
    grown = results.pop()
    assert grown.flags.owndata
    grown.resize(300_000, refcheck=False)
    same(grown, np.r_[a * 2, np.zeros(300_000 - a.size, a.dtype)])


def test_numpy_keeps_its_own_allocator_after_a_call_and_after_a_failed_one():
    name = np._core.multiarray.get_handler_name
    assert name(twice(data(100_003))) == "vecdsl"
    with pytest.raises(MemoryError):
        vd.kernel(lambda n: vd.func((n, n), lambda i, j: i + j))(2**29)
    assert name(np.empty(100_003)) == "default_allocator"


def test_dropped_results_are_used_again_up_to_a_limit(fresh_process):
    source = """
        import resource
        import numpy as np, vecdsl as vd

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

        def faults():
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

        ramp = vd.kernel(lambda n: vd.func(n, lambda i: i))
        ramp(5 << 20)
        before = faults()
        for _ in range(10):
            ramp(5 << 20)
        new, before = faults() - before, resident()
        for n in range(6, 24):
            ramp(n << 20)
        print(new, resident() - before)
    """
    faults, megabytes = map(int, fresh_process(source).split())
    assert faults < 100
    assert megabytes <= 256


def test_large_temporaries_are_used_again_up_to_a_limit(fresh_process):
    source = """
        import resource
        import numpy as np, vecdsl as vd

        def resident():
            return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20

        s = vd.Schedule()
        s["ramp"].compute_root()
        total = vd.kernel(lambda n: vd.func(n, lambda i: i, name="ramp").sum()).with_schedule(s)
        total(5), total(5 << 20)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(10):
            total(5 << 20)
        new, before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before, resident()
        for n in range(1 << 19, 12 << 20, 1 << 19):
            assert total(n) == n * (n - 1) // 2
        print(new, resident() - before)
    """
    faults, megabytes = map(int, fresh_process(source).split())
    assert faults < 100
    assert megabytes < 256


@pytest.mark.parametrize("row", [20_000, (1 << 17) - 16, 1 << 17])
def test_the_temporaries_of_tiles_are_used_again(fresh_process, row):
    source = f"""
        import ctypes, resource
        import vecdsl as vd

        ctypes.CDLL(None).mallopt(-3, 1 << 16)  # Each such block would be mapped afresh.
        s = vd.Schedule()
        s["total"].parallel("i")
        s["ramp"].compute_at("total", "i")

        def sums(n):
            ramp = vd.func((n, {row}), lambda i, j: i + j, name="ramp")
            return vd.func(n, lambda i: vd.sum({row}, lambda j: ramp[i, j]), name="total")

        kernel = vd.kernel(sums).with_schedule(s)
        for _ in range(50):
            kernel(16)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(200):
            assert kernel(16)[3] == {row} * ({row} + 5) // 2
        print((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / 200)
    """
    assert float(fresh_process(source)) < 20


def test_a_result_starts_on_a_cache_line_after_a_resized_one_was_dropped():
    for size in range(300_000, 1_500_000, 200_000):
        twice(data(100_003)).resize(size, refcheck=False)
        assert twice(data(size)).ctypes.data % 64 == 0


def test_a_huge_result_starts_on_a_page(fresh_process):
    source = """
        import numpy as np

        import vecdsl as vd

        twice, x = vd.kernel(lambda x: 2 * x), np.ones((1 << 20) + 3, np.float32)
        print({each.ctypes.data % 4096 for each in [twice(x) for _ in range(4)]})
    """
    assert fresh_process(source) == "{0}"
