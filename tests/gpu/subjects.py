"""Kernels with named stages, and schedules for them."""

import vecdsl as vd


@vd.kernel
def matmul(a, b):
    shape, depth = (a.shape[0], b.shape[1]), a.shape[1]
    return vd.func(shape, lambda i, j: vd.sum(depth, lambda k: a[i, k] * b[k, j]), name="c")


@vd.kernel
def blur(image):
    wide = vd.extend(image, "edge")
    rows = vd.func(lambda y, x: wide[y, x - 1] + wide[y, x] + wide[y, x + 1], name="rows")
    return vd.func(image.shape, lambda y, x: rows[y - 1, x] + 2 * rows[y + 1, x], name="out")


@vd.kernel
def sums(x):
    return vd.func(x.shape[0], lambda i: vd.sum(x.shape[1], lambda k: x[i, k]), name="total")


@vd.kernel
def doubled(x):
    return vd.func(x.shape, lambda i: 2 * x[i], name="y")


@vd.kernel
def counted(x):
    return vd.scatter(9, x.size, lambda k: (x[k].astype(int) + 4, 1), name="counts")


@vd.kernel
def spreading(x):
    @vd.recurrence(x.shape, x.dtype, over="t")
    def u(u, t, j):
        before = u[t - 1, (j + 1) % x.shape[1]] - u[t - 1, j]
        return x[t, j] + vd.where(t == 0, 0, before)

    return u


def scheduled(kernel, directives):
    s = vd.Schedule("cuda")
    exec(directives, {"s": s})
    return kernel.with_schedule(s)


SHARED_TILES = """
s["c"].gpu_tile(i=16, j=16).split("k", 16).reorder("ko", "ii", "ji", "ki")
s["c"].cache_read("a", at="ko").cache_read("b", at="ko")
"""
REGISTER_TILES = """
s["c"].tile(i=32, j=32).split("ii", 4).split("ji", 4).split("k", 8)
s["c"].reorder("io", "jo", "ko", "iio", "jio", "ki", "iii", "jii")
s["c"].gpu_blocks("io", "jo").gpu_threads("iio", "jio").unroll("iii").unroll("jii")
s["c"].cache_read("a", at="ko").cache_read("b", at="ko")
"""
ROWS_IN_A_BLOCK = """
s["out"].gpu_tile(y=8, x=32)
s["rows"].compute_at("out", "xo").gpu_threads("y", "x")
"""
LARGE_TILES = """
s["out"].tile(y=128, x=128).gpu_blocks("yo", "xo").gpu_threads("xi")
s["rows"].compute_at("out", "xo").gpu_threads("x")
"""
VECTORS = 's["y"].vectorize("i", 4).gpu_tile(io=64)'
WARP_PER_ROW = """
s["total"].split("k", 32).gpu_tile(i=4).reorder("ki", "ko").gpu_threads("ki")
"""
BLOCK_PER_ROW = 's["total"].gpu_blocks("i").split("k", 96).gpu_threads("ki")'
LAUNCH_PER_STEP = 's["u"].gpu_tile(j=32)'
