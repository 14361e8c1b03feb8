"""A trial of names. Whatever a kernel's parts are called, it must give the same results."""

import inspect
import pickle
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import vecdsl as vd
from example_kernels import data
from readers.trials import rebuilt

# Python's rules bind the names of parameters and indices.
IDENTIFIERS = (
    *("int", "void", "restrict", "template", "NULL", "errno", "main", "threads", "vd", "self"),
    *("threadIdx", "expf", "memset", "free", "_", "__", "_Bool", "größe", "行", "ﬁ", "π"),
    *("out", "out0", "input0", "x_data", "x", "xo", "xi", "i0", "k", "k_", "t", "e0", "n" * 300),
    *("constant0", "cotangent0", "x_cache", "x_out", "d_x"),
)
TEXTS = (
    *IDENTIFIERS,
    *("a b", " ", '"', "'", "'\"", "\\", "two\nlines", "\r", "\0", "\ud800", "\u202e", "🙂", "2d"),
    *("*/", "//", "??/", "#", "x#1", "%s", "{0}", "@x", "!0", ";", "../x", "<b>", "class", "None"),
    *("x.shape[0]", "x.value", "x.strip", "x.start", "x.k", "x.states", "extent(x, 0)"),
)


def names(rng):
    # Few are drawn from, so that parts of different kinds often have the same name.
    identifiers = rng.sample(IDENTIFIERS, 4)
    made = [f"{n}{end}" for n in identifiers for end in ("_cache", "_out", ".strip", "o", "i")]
    texts = list(dict.fromkeys([*identifiers, *rng.sample(TEXTS, 6), *rng.sample(made, 2)]))
    stages = rng.sample(texts, 4)
    halves = rng.sample([each for each in texts if each not in identifiers], 2)
    check(stages, rng.sample(identifiers, 2), rng.sample(identifiers, 3), halves)
    return "ran"


def check(texts, parameters, loops, halves):
    """`texts` are the names of a kernel and of its three stages."""
    (name, first, second, third), (i, j, k) = texts, loops

    def function(x, w):
        edges = vd.extend(x, "edge")
        rows = vd.func(_taking([i, j], lambda y, c: edges[y, c - 1] + edges[y, c]), name=first)
        term = lambda y, c: _taking([k], lambda n: rows[y, n] * w[n, c])
        element = _taking([i, j], lambda y, c: vd.sum(x.shape[1], term(y, c)))
        product = vd.func((x.shape[0], w.shape[1]), element, name=second)
        return vd.func(product.shape, _taking([j, i], lambda y, c: product[y, c] + 1), name=third)

    function.__name__ = name
    kernel, x, w = vd.kernel(_taking(parameters, function)), data(5, 4), data(4, 6)
    padded = np.pad(x, ((0, 0), (1, 0)), "edge")
    want = (padded[:, 1:] + padded[:, :-1]) @ w + 1

    cpu, gpu = vd.Schedule(), vd.Schedule("cuda")
    cpu[third].split(j, 2, into=halves).parallel(halves[0]).vectorize(i)
    cpu[second].compute_at(third, halves[0]).unroll(k).cache_read(first, at=i)
    gpu[third].split(j, 2, into=halves).gpu_blocks(halves[0]).gpu_threads(halves[1], i)
    gpu[second].compute_at(third, halves[0]).gpu_threads(k)
    compiled = pickle.loads(pickle.dumps(kernel.with_schedule(cpu).compile(x, w)))
    np.testing.assert_array_equal(compiled(x, w), want)
    on_a_gpu = kernel.with_schedule(gpu).on("cuda").lower(x, w)
    assert ".entry" in on_a_gpu.assembly
    for each in compiled.schedule, on_a_gpu.schedule:
        assert rebuilt(each) == vd.Schedule.from_json(each.to_json()) == each

    gradient = vd.vjp(kernel, wrt=1)(x, w, want)
    np.testing.assert_array_equal(gradient, (padded[:, 1:] + padded[:, :-1]).T @ want)

    with tempfile.TemporaryDirectory() as folder:
        compiled.export(Path(folder, "k.o"), name="k")
        for language in "c", "c++":
            command = ["gcc", "-Wall", "-Werror", "-fsyntax-only", "-x", language, "k.h"]
            subprocess.run(command, cwd=folder, check=True)


def _taking(names, function):
    """`function`, as if its parameters had these names."""
    kind = inspect.Parameter.POSITIONAL_ONLY
    function.__signature__ = inspect.Signature([inspect.Parameter(each, kind) for each in names])
    return function
