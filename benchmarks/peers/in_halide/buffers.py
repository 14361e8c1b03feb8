"""Halide pipelines as functions of NumPy arrays. Halide lists axes in the reverse order."""

from collections.abc import Mapping, Sequence
from math import prod

import halide as hl
import numpy as np

from benchmarks.workload import Array, Function, Shape, float32_lanes

LANES = float32_lanes()
GUARD = hl.TailStrategy.GuardWithIf
_LINE = 64


def parameters(*arrays: Array) -> list[hl.ImageParam]:
    """Inputs with constant shapes and strides, as in a kernel's first call."""
    images = [hl.ImageParam(hl.Buffer(array).type(), array.ndim) for array in arrays]
    for image, array in zip(images, arrays, strict=True):
        _fix_layout(image, array.shape)
    return images


def variables(names: str) -> list[hl.Var]:
    return [hl.Var(name) for name in names.split()]


def funcs(names: str) -> list[hl.Func]:
    return [hl.Func(name) for name in names.split()]


def compiled(outputs: Mapping[hl.Func, Shape], inputs: Sequence[hl.ImageParam]) -> Function:
    """The function that gives each value of each func, over its shape, in a new array."""
    layouts = []
    for func, shape in outputs.items():
        # Halide gives a func's other values the bounds of its first.
        _fix_layout(func.output_buffers()[0], shape)
        for each in func.types():
            layouts.append((shape, np.asarray(hl.Buffer(each, [1])).dtype))
    run = hl.Pipeline(list(outputs)).compile_to_callable(list(inputs))

    def function(*arrays: Array) -> tuple[Array, ...]:
        results = tuple(_aligned(*layout) for layout in layouts)
        run(*arrays, *results)
        return results

    return function


def _aligned(shape: Shape, dtype: np.dtype) -> Array:
    """Halide's own buffers are aligned too, but only NumPy asks for huge pages."""
    memory = np.empty(prod(shape) * dtype.itemsize + _LINE, np.uint8)
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _LINE)


def _fix_layout(buffer: hl.OutputImageParam, shape: Shape) -> None:
    stride = 1
    for axis, extent in enumerate(reversed(shape)):
        buffer.dim(axis).set_bounds(0, extent).set_stride(stride)
        stride *= extent
