"""Trials of the TensorFlow op's attribute, and of a Keras layer's configuration."""

import functools
import json

import tensorflow as tf

import vecdsl as vd
import vecdsl.tf as vtf
from example_kernels import data, dense
from readers.mutations import mutated, resealed
from readers.samples import SAMPLES
from readers.trials import MISFITS, compare, may_run_long, unsealed
from vecdsl.lang.dtypes import is_float
from vecdsl.tf import hooks
from vecdsl.tf.applying import OP, apply
from vecdsl.tf.arguments import converted, inputs_of
from vecdsl.tf.function import Tracer
from vecdsl.tf.program import parse

# The op reports a fault in vecdsl as an InternalError, which is not among these.
_OP_MISFITS = (*MISFITS, tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError)


def program(rng):
    """A mutant that runs is also differentiated, which is what uses its own gradients."""
    name = rng.choice(list(SAMPLES))
    sound, inputs = _program(name)
    if rng.random() < 0.2:
        return unsealed(rng, sound.text, lambda text: parse(text).text)
    text = resealed(rng, sound.text)
    try:
        found = parse(text)
    except vd.FormatError:
        assert "cannot load the op's program" in _refusal_by_the_op(text)
        return "refused"
    if may_run_long(found.algorithm):
        return "loaded"
    floats = [each for each in inputs if each.dtype.is_floating]
    try:
        with tf.GradientTape() as tape:
            tape.watch(floats)
            results = apply(found, inputs)
        if found.algorithm.gradients:
            tape.gradient([e for e in results if is_float(e.numpy().dtype)], floats)
    except _OP_MISFITS:
        return "misfit"
    if not found.batch_rank and len(found.algorithm.parameters) == len(SAMPLES[name].arguments):
        compare(tuple(each.numpy() for each in results), found.algorithm, SAMPLES[name].arguments)
    return "ran"


def layer(rng):
    """Keras reads the other fields. It would take a constraint for an initializer, too."""
    whole, kind = _configuration(), rng.choice(("initializers", "regularizers", "constraints"))
    ours = {name: whole[name] for name in ("version", "binding", "weights", "traces", kind)}
    theirs = {name: each for name, each in whole.items() if name not in ours}
    try:
        found = vtf.KernelLayer.from_config(theirs | _as_fields(mutated(rng, ours)))
    except vd.FormatError:
        return "refused"
    if any(n > 1000 for _, shape in found.get_config()["weights"] for n in shape):
        return "loaded"
    try:
        found(data(2, 4))
    except _OP_MISFITS:
        return "misfit"
    vtf.KernelLayer.from_config(json.loads(json.dumps(found.get_config())))
    return "ran"


def _refusal_by_the_op(text):
    attributes = "Tin", [], "Tout", [tf.float32.as_datatype_enum], "program", text
    try:
        hooks.execute(OP, 1, [], attributes, hooks.context())
    except tf.errors.InvalidArgumentError as error:
        return error.message
    return ""


def _as_fields(mutant):
    return mutant if isinstance(mutant, dict) else {"version": mutant}


@functools.cache
def _program(name):
    kernel, _, arguments = SAMPLES[name]
    arguments = [converted(each) for each in arguments]
    return Tracer(kernel).program(arguments, {}), list(
        map(tf.convert_to_tensor, inputs_of(arguments))
    )


@functools.cache
def _configuration():
    @vd.kernel
    def scaled(x, w, b, scale, shift=1.0, *, training):
        return dense(x, w, b) * scale + shift * training

    sound = vtf.KernelLayer(
        scaled,
        {"w": (4, 3), "b": 3},
        initializers={"b": "zeros"},
        constants={"scale": 2},
        regularizers={"w": "l2"},
        constraints={"w": "non_neg"},
    )
    sound(data(2, 4))
    return sound.get_config()
