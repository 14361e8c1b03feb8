"""`expm1` and `log1p` from `exp` and `log`, each with a gradient of its own.

Near 0 they divide by the rounded result, which cancels its error. That is only a trick of
rounding, and differentiating it would bring the error back.
"""

import numpy as np

import vecdsl as vd


@vd.kernel
def expm1(x):
    u = vd.exp(x)
    return vd.where(u == 1, x, vd.where(vd.abs(x) > 1, u - 1, (u - 1) * x / vd.log(u)))


@expm1.gradient
def _(x, dy):
    return dy * vd.exp(x)


@vd.kernel
def log1p(x):
    u = 1 + x
    return vd.where(u == 1, x, vd.where(x > 1, vd.log(u), vd.log(u) * (x / (u - 1))))


@log1p.gradient
def _(x, dy):
    return dy / (1 + x)


def main():
    x = np.float32([-0.9, -1e-6, 0, 1e-12, 3e-7, 0.5, 20, np.inf])
    for kernel, exact, slope in (expm1, np.expm1, np.exp(x)), (log1p, np.log1p, 1 / (1 + x)):
        np.testing.assert_allclose(kernel(x), exact(x), rtol=2e-6)
        np.testing.assert_allclose(vd.vjp(kernel, wrt=0)(x, np.ones_like(x)), slope, rtol=2e-6)
    print(f"at {x[4]:g}, expm1 gives {expm1(x)[4]:g} and exp(x) - 1 gives {np.exp(x[4]) - 1:g}")


if __name__ == "__main__":
    main()
