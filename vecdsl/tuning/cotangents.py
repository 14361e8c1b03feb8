"""The arguments that a kernel's `vjp` takes after its inputs."""

from typing import Any

import numpy as np

from vecdsl.jit.arguments import Array
from vecdsl.jit.kernel import Kernel
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.sizes import value_of
from vecdsl.lang.tracing.signature import Spec, known_sizes


def cotangent_specs(
    kernel: Kernel, inputs: tuple[Any, ...], constants: dict[str, Any]
) -> list[Spec]:
    """One for each float output."""
    algorithm, given, *_ = kernel._traced(inputs, constants)
    sizes, found = known_sizes(algorithm.parameters, given), []
    for output in algorithm.outputs:
        stage = algorithm.by_name[output.stage]
        if is_float(dtype := stage.dtypes[output.component]):
            shape = [value_of(axis.extent, sizes) for axis in stage.axes if axis.extent]
            found.append(Spec(shape, dtype))
    return found


def random_cotangents(
    kernel: Kernel, inputs: tuple[Any, ...], constants: dict[str, Any]
) -> list[Array]:
    rng = np.random.default_rng(0)
    specs: list[Any] = cotangent_specs(kernel, inputs, constants)
    return [np.asarray(rng.standard_normal(each.shape)).astype(each.dtype) for each in specs]
