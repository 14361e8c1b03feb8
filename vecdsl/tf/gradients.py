"""The op's gradient: the same op, with a program derived from its own. So it has every order."""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from vecdsl.autodiff import vjp
from vecdsl.errors import concise
from vecdsl.jit.gradients import fitted
from vecdsl.jit.kernel import Schedules
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.stages import Algorithm, ArrayParameter
from vecdsl.schedule import Schedule
from vecdsl.tf import hooks, xla
from vecdsl.tf.applying import apply, program_of
from vecdsl.tf.program import KEPT, Program


@concise
def gradient(operation: Any, *cotangents: Any) -> list[tf.Tensor | None]:
    program = program_of(operation)
    if program is None:
        raise LookupError(f"No gradient is defined for this {operation.type} operation.")
    inputs, unwanted = (
        list(operation.inputs)[: len(program.inputs)],
        hooks.unwanted_inputs(operation),
    )
    wanted = tuple(
        at for at, each in enumerate(program.inputs) if _is_trainable(each) and at not in unwanted
    )
    # Zeros are kept like any other cotangent: a caller may differentiate with respect to them.
    given = tuple(
        at
        for at, result in enumerate(program.results)
        if is_float(result.dtype) and cotangents[at] is not None
    )
    found: list[tf.Tensor | None] = [None] * len(operation.inputs)
    if wanted and given:
        arguments = inputs + [tf.convert_to_tensor(cotangents[at]) for at in given]
        results = apply(_derived(program, wanted, given), arguments, operation.type == xla.OP)
        for at, result in zip(wanted, results, strict=True):
            found[at] = _unbroadcast(result, inputs[at], program.batch_rank)
    return found


def _is_trainable(parameter: object) -> bool:
    """A scalar parameter is a Python number, so TensorFlow has nothing to pass its gradient to."""
    return isinstance(parameter, ArrayParameter) and is_float(parameter.dtype)


@functools.lru_cache(KEPT)
def _derived(program: Program, wanted: Sequence[int], given: Sequence[int]) -> Program:
    """The vjp for the inputs at `wanted` and the cotangents of the results at `given`."""
    forward = program.algorithm
    algorithm = vjp(forward, [forward.parameters.index(program.inputs[at]) for at in wanted], given)

    @functools.cache
    def full() -> Algorithm:
        return vjp(forward, [at for at, p in enumerate(forward.parameters) if _is_trainable(p)])

    schedules = {
        target: Schedules(
            Schedule(target) if pair.gradient is None else fitted(pair.gradient, algorithm, full)
        )
        for target, pair in program.schedules.items()
    }
    return Program(algorithm, schedules, program.batch_rank)


def _unbroadcast(each_point: tf.Tensor, input: tf.Tensor, batch_rank: int) -> tf.Tensor:
    """Sum a gradient over those axes of the batch along which its input was shared."""
    if not batch_rank:
        return each_point
    extents = input.shape[:batch_rank]
    if extents.is_fully_defined():
        axes = [axis for axis, extent in enumerate(extents) if extent == 1]
        return tf.reduce_sum(each_point, axes, keepdims=True)
    shape = tf.shape(input)
    _, axes = tf.raw_ops.BroadcastGradientArgs(s0=tf.shape(each_point), s1=shape)
    return tf.reshape(tf.reduce_sum(each_point, axes), shape)
