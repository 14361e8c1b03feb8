"""Apply a program to tensors: run it at once, or add it to the graph that is being traced."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from vecdsl.lang.stages import ScalarParameter
from vecdsl.tf import hooks, xla
from vecdsl.tf.program import KEPT, Program, parse
from vecdsl.tf.shapes import static_shapes

OP = "VecdslKernel"
USES_GPU = os.environ.get("VECDSL_TF_GPU") == "1"


def apply(program: Program, inputs: Sequence[tf.Tensor], in_xla: bool = False) -> list[tf.Tensor]:
    """`in_xla` says that the graph will be compiled, where the trace itself cannot tell."""
    context, attributes = hooks.context(), _attributes(program)
    if context.executing_eagerly():
        results = hooks.execute(OP, len(program.results), inputs, attributes, context)
    elif in_xla or hooks.enclosing_xla_context() is not None:
        return xla.call(program, inputs)
    else:
        results = _add_node(program, inputs)
    if hooks.must_record_gradient():
        hooks.record_gradient(OP, inputs, attributes, results)
    return list(results)


def program_of(operation: Any) -> Program | None:
    """What a node runs, or None if it is a call of someone else's XLA module."""
    if operation.type == OP:
        return parse(operation.get_attr("program"))
    text = xla.program_in(operation.get_attr("module"))
    return None if text is None else parse(text)


@functools.lru_cache(KEPT)
def _attributes(program: Program) -> tuple[Any, ...]:
    inputs = [each.dtype if hasattr(each, "dtype") else each.value.dtype for each in program.inputs]
    outputs = [result.dtype for result in program.results]
    tin, tout = ([tf.as_dtype(t).as_datatype_enum for t in types] for types in (inputs, outputs))
    return "Tin", tin, "Tout", tout, "program", program.text


def _add_node(program: Program, inputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
    name = re.sub("[^A-Za-z0-9_]", "", program.algorithm.name).lstrip("_") or "kernel"
    dtypes = [tf.as_dtype(result.dtype) for result in program.results]
    results = hooks.apply_op(OP, name, arguments=list(inputs), Tout=dtypes, program=program.text)
    numbers = [at for at, each in enumerate(program.inputs) if isinstance(each, ScalarParameter)]
    if USES_GPU and numbers:
        hooks.take_from_host(results[0].op, numbers)
    for result, shape in zip(results, static_shapes(program, inputs), strict=True):
        result.set_shape(shape)
    return list(results)
