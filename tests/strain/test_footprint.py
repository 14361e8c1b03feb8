"""Memory stays steady under long use, and running out of it is a `MemoryError`."""

import pytest

START = """
        import gc, resource
        import numpy as np, vecdsl as vd

        def pages():
            with open("/proc/self/statm") as file:
                return [int(each) * resource.getpagesize() for each in file.read().split()]

        def kilobytes():
            gc.collect()
            _, resident, of_files, *_ = pages()
            return (resident - of_files) >> 10

        def growth(work, warm, count):
            for n in range(warm):
                work(n)
            before = kilobytes()
            for n in range(warm, warm + count):
                work(n)
            return kilobytes() - before
"""


@pytest.mark.long
def test_a_thousand_compiles(fresh_process):
    source = """
        def work(n):
            x = np.ones(n + 1, np.float32)
            assert vd.kernel(lambda x: x + n)(x)[-1] == n + 1

        print(growth(work, 100, 1000), vd.cache_info().compiles)
    """
    kilobytes, compiles = map(int, fresh_process(START + source, timeout=900).split())
    print(f"grew by {kilobytes} KB")
    assert compiles == 1100
    assert kilobytes < 8000


@pytest.mark.long
@pytest.mark.parametrize(
    "call, count",
    [
        ("scale(x, float(n))", 1_000_000),
        ("scale(x[: n % 50], 2.0, out=(y[: n % 50], z))", 1_000_000),
        ("scale([1.0, n], 2.0)", 100_000),
        ("scale(large, 2.0)", 20_000),
        ("fail()", 20_000),
    ],
)
def test_many_calls(fresh_process, call, count):
    source = f"""
        from example_kernels import take

        scale = vd.kernel(lambda x, by: (x * by, x.sum()))
        x, y, z, large = np.ones(64), np.ones(64), np.ones(()), np.ones(100_000)

        def fail():
            try:
                take(x, np.int32([64]))
            except vd.BoundsError:
                pass

        print(growth(lambda n: {call}, 2000, {count}))
    """
    kilobytes = int(fresh_process(START + source))
    print(f"grew by {kilobytes} KB")
    assert kilobytes < 300


def test_calls_fail_cleanly_at_the_limit_and_go_on_below_it(fresh_process):
    source = """
        ramp = vd.kernel(lambda n: vd.func(n, lambda i: i))
        s = vd.Schedule()
        s["total"].parallel("i")
        s["row"].compute_at("total", "i")

        @vd.kernel
        def totals(n):
            row = vd.func((4, n), lambda i, k: i + k, name="row")
            return vd.func(4, lambda i: vd.max(n, lambda k: row[i, k]), name="total")

        kernels = ramp, totals.with_schedule(s)
        for kernel in kernels:
            kernel(5), kernel(6)
        allow = lambda size: resource.setrlimit(resource.RLIMIT_AS, (pages()[0] + size, -1))
        for kernel in kernels:
            allow(300 << 20)
            try:
                kernel(50 << 20)
            except MemoryError:
                print(kernel(7)[-1])
        # The memory that is kept of a dropped result gives way to a larger one.
        allow(400 << 20)
        print(ramp(25 << 20)[-1] >> 20)
        print(ramp(30 << 20)[-1] >> 20)
    """
    assert fresh_process(START + source).split() == ["6", "9", "24", "29"]
