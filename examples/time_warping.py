"""Dynamic time warping: the distance of a query from each of many series, and its gradient."""

import numpy as np

import vecdsl as vd


@vd.kernel
def distances(query, series):
    count, length = series.shape

    # The series are independent, so they can run side by side in a vector.
    @vd.recurrence((query.size, length, count), query.dtype, over=("i", "j"))
    def cost(cost, i, j, s):
        before = lambda a, b: vd.where((a >= 0) & (b >= 0), cost[a, b, s], np.inf)
        best = vd.minimum(before(i - 1, j - 1), vd.minimum(before(i - 1, j), before(i, j - 1)))
        return (query[i] - series[s, j]) ** 2 + vd.where(i + j == 0, 0, best)

    return cost[-1, -1]


def in_numpy(query, series):
    cost = np.full((query.size + 1, series.shape[1] + 1, len(series)), np.inf)
    cost[0, 0] = 0
    for i, j in np.ndindex(query.size, series.shape[1]):
        best = np.min([cost[i, j], cost[i, j + 1], cost[i + 1, j]], axis=0)
        cost[i + 1, j + 1] = (query[i] - series[:, j]) ** 2 + best
    return cost[-1, -1]


def main():
    series = np.random.default_rng(0).standard_normal((9, 12))
    slowed = np.repeat(series[5], 2)
    vd.check(distances, slowed, series, against=in_numpy)
    vd.check_grad(distances, np.sin(np.arange(24.0)), series)
    assert distances(slowed, series)[5] == 0
    print(f"the slowed series is nearest to number {distances(slowed, series).argmin()}")


if __name__ == "__main__":
    main()
