"""The programs as loops in numba."""

import math

import numpy as np
from numba import prange

from benchmarks.peers.in_numba import ONE, STRIP, ZERO, serial, threaded
from benchmarks.tuning.images import programs
from benchmarks.tuning.images.programs import SIDE
from benchmarks.workload import Array, Function

AMOUNT, EPSILON = np.float32([programs.AMOUNT, programs.EPSILON])
TAPS = tuple(np.float32(programs.TAPS))


@threaded
def _unsharp(image: Array) -> Array:
    height, width = image.shape[0] - 4, image.shape[1] - 4
    rows, out = image.reshape(len(image), -1), np.empty((height, 3 * width), np.float32)
    for y in prange(height):
        columns, near = np.empty(rows.shape[1], np.float32), rows[y : y + 5]
        for x in range(len(columns)):
            total = ZERO
            for k in range(5):
                total += TAPS[k] * near[k, x]
            columns[x] = total
        for x in range(3 * width):
            total = ZERO
            for k in range(5):
                total += TAPS[k] * columns[x + 3 * k]
            out[y, x] = (ONE + AMOUNT) * near[2, x + 6] - AMOUNT * total
    return out.reshape(height, width, 3)


def _square_filter(pick: Function) -> Function:
    @serial
    def apply(image: Array, out: Array) -> None:
        columns = np.empty(image.shape[1], np.uint8)
        for y in range(len(out)):
            near, row = image[y : y + SIDE], out[y]
            for x in range(len(columns)):
                best = near[0, x]
                for k in range(1, SIDE):
                    best = pick(best, near[k, x])
                columns[x] = best
            for x in range(len(row)):
                best = columns[x]
                for k in range(1, SIDE):
                    best = pick(best, columns[x + k])
                row[x] = best

    return apply


_erode, _dilate = _square_filter(min), _square_filter(max)


@threaded
def _opening(image: Array) -> Array:
    lost = SIDE - 1
    out = np.empty((image.shape[0] - 2 * lost, image.shape[1] - 2 * lost), np.uint8)
    for strip in prange((len(out) + STRIP - 1) // STRIP):
        own = out[strip * STRIP : (strip + 1) * STRIP]
        eroded = np.empty((len(own) + lost, own.shape[1] + lost), np.uint8)
        _erode(image[strip * STRIP :], eroded)
        _dilate(eroded, own)
    return out


@serial
def _lives(a: Array, b: Array, c: Array, left: int, j: int, right: int) -> bool:
    count = np.uint8(a[left] + a[j] + a[right] + b[left] + b[right] + c[left] + c[j] + c[right])
    return (count == 3) | ((count == 2) & (b[j] == 1))


@serial
def _life_row(a: Array, b: Array, c: Array, out: Array) -> None:
    out[0], out[-1] = _lives(a, b, c, -1, 0, 1), _lives(a, b, c, -2, -1, 0)
    for j in range(len(out) - 2):
        out[j + 1] = _lives(a, b, c, j, j + 1, j + 2)


@threaded
def _life(cells: Array) -> Array:
    new = np.empty_like(cells)
    for row in prange(len(new)):
        i = np.int64(row)
        _life_row(cells[i - 1], cells[i], cells[(i + 1) % len(new)], new[i])
    return new


@threaded
def _warp(image: Array, ys: Array, xs: Array) -> Array:
    sampled, one = np.empty_like(ys), np.uint32(1)
    for i in prange(len(ys)):
        for j in range(ys.shape[1]):
            top, left = np.floor(ys[i, j]), np.floor(xs[i, j])
            y, x, across = np.uint32(top), np.uint32(left), xs[i, j] - left
            upper = image[y, x] + (image[y, x + one] - image[y, x]) * across
            lower = image[y + one, x] + (image[y + one, x + one] - image[y + one, x]) * across
            sampled[i, j] = upper + (lower - upper) * (ys[i, j] - top)
    return sampled


@serial
def _image_variation_vjp(image: Array, d_loss: float, d_image: Array) -> None:
    height, width = image.shape
    above, below = np.zeros(width, np.float32), np.zeros(width, np.float32)
    sideways = np.zeros(width + 1, np.float32)
    for i in range(height - 1):
        for j in range(width - 1):
            down, across = image[i + 1, j] - image[i, j], image[i, j + 1] - image[i, j]
            scale = d_loss / math.sqrt(down * down + across * across + EPSILON)
            below[j], sideways[j + 1] = down * scale, across * scale
        for j in range(width):
            d_image[i, j] = above[j] - below[j] + sideways[j] - sideways[j + 1]
        above, below = below, above
    d_image[-1] = above


@threaded
def _variation_vjp(images: Array, d_loss: Array) -> Array:
    d_images = np.empty_like(images)
    for b in prange(len(images)):
        _image_variation_vjp(images[b], d_loss[b], d_images[b])
    return d_images


FORMULAS: dict[str, Function] = {
    "unsharp": _unsharp,
    "opening": _opening,
    "life": _life,
    "warp": _warp,
    "variation-vjp": _variation_vjp,
}
