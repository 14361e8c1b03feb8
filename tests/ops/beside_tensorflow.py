"""Compare calls of ops with the same calls in TensorFlow. Several calls share one kernel."""

import numpy as np
import tensorflow as tf

import vecdsl as vd
from vecdsl import ops

TOLERANCES = {"float16": 4e-3, "float32": 3e-5, "float64": 1e-10}


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


class Call:
    """An op's name and arguments. Those that are arrays, or lists of arrays, are its tensors."""

    def __init__(self, name, *arguments, theirs=None, **options):
        self.name, self.arguments, self.options = name, arguments, options
        homes = tf.nn, tf.linalg, tf.math, tf
        self.theirs = theirs or next(getattr(each, name) for each in homes if hasattr(each, name))
        self.arrays = [x for x in tf.nest.flatten(arguments) if isinstance(x, np.ndarray)]

    def results(self, function, tensors):
        take = lambda x: next(tensors) if isinstance(x, np.ndarray) else x
        arguments = tf.nest.map_structure(take, self.arguments)
        found = function(*arguments, **self.options)
        return list(found) if isinstance(found, tuple | list) else [found]

    def expected(self):
        """The results, a cotangent for each float one, and a gradient for each float array."""
        tensors = list(map(tf.constant, self.arrays))
        floats = [x for x in tensors if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            results = self.results(self.theirs, iter(tensors))
        targets = [y for y in results if y.dtype.is_floating]
        seeds = [noise(*y.shape, dtype=y.numpy().dtype, seed=n + 7) for n, y in enumerate(targets)]
        gradients = [tf.zeros_like(x) for x in floats]
        if targets and floats:
            gradients = tape.gradient(targets, floats, list(map(tf.constant, seeds)), "zero")
        return results, seeds, list(map(tf.convert_to_tensor, gradients))

    def __repr__(self):
        shown = tf.nest.map_structure(lambda x: getattr(x, "shape", x), self.arguments)
        return f"{self.name}{shown} {self.options}"


def kernel_of(calls):
    def together(*tensors):
        rest = iter(tensors)
        return [y for call in calls for y in call.results(getattr(ops, call.name), rest)]

    return vd.kernel(together)


def agree(*calls, target="cpu", gradients=True, free_axes=0):
    """Check values and gradients. The first `free_axes` sizes of each array are run-time ones."""
    kernel, arrays = kernel_of(calls).on(target), [x for call in calls for x in call.arrays]
    values, seeds, slopes = zip(*[call.expected() for call in calls], strict=True)

    def check(what, kernel, arguments, expected):
        if free_axes:
            free = lambda x: [None if at < free_axes else n for at, n in enumerate(x.shape)]
            kernel = kernel.compile(*[vd.Spec(free(x), x.dtype) for x in arguments])
        labelled = [(call, y) for call, each in zip(calls, expected, strict=True) for y in each]
        for ours, (call, theirs) in zip(kernel(*arguments), labelled, strict=True):
            assert_same(ours, theirs, f"the {what} of {call}")

    check("value", kernel, arrays, values)
    if gradients:
        check("gradient", vd.vjp(kernel), arrays + [x for each in seeds for x in each], slopes)


def assert_same(ours, theirs, label=""):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
    if tolerance := TOLERANCES.get(ours.dtype.name):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=label)
    else:
        np.testing.assert_array_equal(ours, theirs, err_msg=label)
