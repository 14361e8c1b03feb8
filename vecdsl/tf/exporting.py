"""`export`: the library with which TensorFlow runs a SavedModel's kernels without vecdsl."""

import os
from collections import defaultdict
from collections.abc import Sequence

import tensorflow as tf

from vecdsl.errors import DefinitionError, FormatError, concise, located
from vecdsl.jit.exporting.bundle import Bundle, machine_named
from vecdsl.jit.exporting.linking import Destination
from vecdsl.lang.stages import ArrayParameter
from vecdsl.lower.variant import Variant
from vecdsl.runtime.elf import with_unique
from vecdsl.tf.native.library_ir import PROGRAMS_SYMBOL, Served, define_library
from vecdsl.tf.native.node import Sizes
from vecdsl.tf.program import Program, parse
from vecdsl.tf.saved_nodes import saved_nodes

_FRAMEWORK = "libtensorflow_framework.so.2"


@concise
def export(
    saved_model: str | os.PathLike[str], path: str | os.PathLike[str], *, machine: str | None = None
) -> None:
    """Compile each kernel and each gradient in the directory `saved_model` into a library.

    A process that loads it with `tf.load_op_library` or `TF_LoadLibrary` can run the model on its
    CPU. `path` and `machine` are as for `Compiled.export`.
    """
    bundle = Bundle(machine_named(machine))
    destination = Destination(path, bundle.machine)
    cases = defaultdict[bytes, list[Sizes]](list)
    for text, shapes in saved_nodes(saved_model):
        if (sizes := _static_sizes(parse(text), shapes)) not in cases[text]:
            cases[text].append(sizes)
    if not cases:
        cause = f"the model {os.fspath(saved_model)!r} calls no kernel"
        raise DefinitionError(located(f"{cause}, so it runs without a library."))
    define_library(bundle, [_served(bundle, text, cases[text]) for text in sorted(cases)])
    code = with_unique(bundle.object_code([PROGRAMS_SYMBOL]), PROGRAMS_SYMBOL)
    destination.write(code, [_FRAMEWORK])


def _static_sizes(program: Program, shapes: Sequence[tf.TensorShape]) -> Sizes:
    if len(shapes) != len(program.inputs):
        cause = f"a node of {program.algorithm.name!r} does not have that kernel's inputs"
        raise FormatError(located(f"the model is damaged: {cause}. Save it again."))
    return frozenset(
        (size, extent)
        for parameter, shape in zip(program.inputs, shapes, strict=True)
        if isinstance(parameter, ArrayParameter)
        if shape.rank == program.batch_rank + len(parameter.shape)
        for size, extent in zip(parameter.shape, shape.as_list()[program.batch_rank :], strict=True)
        if size.op == "size" and extent is not None
    )


def _served(bundle: Bundle, text: bytes, cases: Sequence[Sizes]) -> Served:
    """A call runs the first code that takes its sizes, so the most exact comes first."""
    program = parse(text)
    schedule = program.schedules["cpu"].forward
    variants = [Variant(program.algorithm, dict(s)) for s in sorted(cases, key=len, reverse=True)]
    return Served(text, program, [m for variant in variants for m in bundle.add(variant, schedule)])
