"""A selective scan: a linear state-space layer whose step sizes and matrices depend on the input.

h[t] = exp(step[t] * a) * h[t - 1] + step[t] * b[t] * x[t]
y[t] = c[t] @ h[t]
"""

import numpy as np

import vecdsl as vd


@vd.kernel
def selective_scan(x, step, a, b, c):
    """`x` and `step` are [time, channels], `a` [channels, states], `b` and `c` [time, states]."""

    @vd.recurrence((x.shape[0], *a.shape), x.dtype, over="t")
    def h(h, t, d, n):
        kept = vd.where(t == 0, 0, vd.exp(step[t, d] * a[d, n]) * h[t - 1, d, n])
        return kept + step[t, d] * b[t, n] * x[t, d]

    return (h * c[:, None]).sum(-1)


def in_numpy(x, step, a, b, c):
    h, y = np.zeros_like(a), np.empty_like(x)
    for t in range(len(x)):
        h = np.exp(step[t, :, None] * a) * h + np.outer(step[t] * x[t], b[t])
        y[t] = h @ c[t]
    return y


def main():
    rng = np.random.default_rng(0)
    x, step, a = rng.standard_normal((10, 3)), rng.random((10, 3)), -rng.random((3, 4))
    arguments = x, step, a, *rng.standard_normal((2, 10, 4))
    vd.check(selective_scan, *arguments, against=in_numpy)
    vd.check_grad(selective_scan, *arguments)
    print(f"the last output is {selective_scan(*arguments)[-1].round(3)}")


if __name__ == "__main__":
    main()
