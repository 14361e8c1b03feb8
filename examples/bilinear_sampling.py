"""Sample an image between its pixels, with gradients for the image and for the places."""

import numpy as np

import vecdsl as vd


@vd.kernel
def sample(image, places):
    """`image` is [height, width, channels] with zeros around it. `places` holds (y, x) pairs."""
    wide = vd.extend(image)

    @vd.func((places.shape[0], image.shape[2]))
    def samples(p, c):
        top, left = vd.floor(places[p, 0]), vd.floor(places[p, 1])
        down, across = places[p, 0] - top, places[p, 1] - left
        i, j = top.astype(np.int64), left.astype(np.int64)
        row = lambda i: wide[i, j, c] * (1 - across) + wide[i, j + 1, c] * across
        return row(i) * (1 - down) + row(i + 1) * down

    return samples


def in_numpy(image, places):
    """Each pixel counts by a tent around it."""
    tent = lambda axis: np.maximum(1 - abs(places[:, axis, None] - np.arange(image.shape[axis])), 0)
    return np.einsum("pi,pj,ijc->pc", tent(0), tent(1), image)


def main():
    rng = np.random.default_rng(0)
    image, places = rng.random((5, 6, 3)), rng.uniform(-1.5, 6.5, (20, 2))
    vd.check(sample, image, places, against=in_numpy)
    vd.check_grad(sample, image, places)
    print(f"the colour at {places[0].round(2)} is {sample(image, places)[0].round(2)}")


if __name__ == "__main__":
    main()
