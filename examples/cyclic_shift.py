"""Shift an array's rows cyclically, as `np.roll` does. The amount is a run-time value."""

import numpy as np

import vecdsl as vd


@vd.kernel
def roll(x, shift):
    ring = vd.extend(x, "wrap")
    # Indices are 64-bit, so `j - shift` could overflow.
    steps = shift % x.shape[1]
    return vd.func(x.shape, lambda i, j: ring[i, j - steps])


def main():
    x = np.arange(21, dtype=np.float32).reshape(3, 7)
    for shift in 2, -3, 16, -(2**63):
        np.testing.assert_array_equal(roll(x, shift), np.roll(x, shift, axis=1))
    # The gradient of a shift is the opposite shift.
    np.testing.assert_array_equal(vd.vjp(roll, wrt=0)(x, 2, x), np.roll(x, -2, axis=1))
    print(f"{x[0]} shifted by 2 is {roll(x, 2)[0]}")


if __name__ == "__main__":
    main()
