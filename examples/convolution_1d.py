"""The full convolution of a signal with a filter, with no schedule and with one."""

import numpy as np

import vecdsl as vd


@vd.kernel
def convolve(signal, taps):
    wide = vd.extend(signal)

    @vd.func(signal.size + taps.size - 1)
    def y(i):
        return vd.sum(taps.size, lambda k: wide[i - k] * taps[k])

    return y


def main():
    rng = np.random.default_rng(0)
    signal, taps = rng.standard_normal(1000), np.hanning(9)
    vd.check(convolve, signal, taps, against=np.convolve)
    vd.check_grad(convolve, signal[:20], taps)

    # Each tap is applied to a vector of results, whose sums stay in a register.
    s = vd.Schedule()
    s["y"].split("i", 8).reorder("io", "k", "ii").vectorize("ii")
    vd.check(convolve.with_schedule(s), signal, taps, against=np.convolve)
    print(s)


if __name__ == "__main__":
    main()
