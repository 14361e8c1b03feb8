"""One trial of each reader. It gives what became of its mutant, and raises if that is a fault.

A mutant that loads is another program. It is compiled, run between forbidden pages, and compared
with the interpreter. One for a GPU runs on the emulator.
"""

import functools
import json
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

import vecdsl as vd
from lower.fenced import fenced
from readers.mutations import damaged, mutated, resealed
from readers.samples import SAMPLES
from vecdsl.jit import saving
from vecdsl.jit.compiled import unpickled
from vecdsl.jit.records import record
from vecdsl.jit.variants import extents_of
from vecdsl.lang.expr import walk
from vecdsl.lang.reference import interpret
from vecdsl.lang.stages import Scatter, expressions

# What a sound program may say to arguments or to a machine that it was not written for.
MISFITS = (vd.DefinitionError, vd.ShapeError, vd.BoundsError, vd.ScheduleError, MemoryError)
_LARGE = 1000
_EMULATOR = "cuda-emulator"
_RAN = {"cpu": "ran", "cuda": "emulated"}


def saved_kernel(rng):
    name = rng.choice(list(SAMPLES))
    sound = _saved(name, has_sizes=rng.random() < 0.5)
    if rng.random() < 0.2:
        return unsealed(rng, sound, lambda text: saving.dumps(saving.loads(text, "it")))
    text = resealed(rng, sound)
    try:
        contents = saving.loads(text, "it")
    except vd.FormatError:
        return "refused"
    try:
        compiled = rng.choice((unpickled, _loaded))(text)
        if may_run_long(contents.algorithm):
            return "compiled"
        if contents.target == "cuda":
            compiled = unpickled(saving.dumps(contents._replace(target=_EMULATOR)))
        results = compiled(*_fenced(rng, SAMPLES[name].arguments))
    except MISFITS:
        return "misfit"
    compare(results, contents.algorithm, SAMPLES[name].arguments)
    return _RAN[contents.schedule.target]


def schedule(rng):
    kernel, sound, arguments = rng.choice([s for s in SAMPLES.values() if s.schedule.directives])
    if rng.random() < 0.2:
        text = damaged(rng, sound.to_json().encode())
    else:
        text = json.dumps(mutated(rng, json.loads(sound.to_json())))
    try:
        found = vd.Schedule.from_json(text)
    except vd.FormatError:
        return "refused"
    assert vd.Schedule.from_json(found.to_json()) == rebuilt(found) == found
    try:
        target = "cpu" if found.target == "cpu" else _EMULATOR
        results = kernel.with_schedule(found).on(target)(*_fenced(rng, arguments))
    except vd.ScheduleError:
        return "misfit"
    np.testing.assert_equal(results, kernel.reference(*arguments))
    return _RAN[found.target]


def records(rng):
    sound = _records()
    if rng.random() < 0.2:
        return unsealed(rng, sound, lambda text: record.dumps(record.loads(text, "it")))
    try:
        found = record.loads(resealed(rng, sound), "it")
    except vd.FormatError:
        return "refused"
    again = record.loads(record.dumps(found), "it")
    assert {(e.case, e.case.key, str(e), float(e.seconds)) for e in found} == {
        (e.case, e.case.key, str(e), e.seconds) for e in again
    }
    return "loaded"


def unsealed(rng, sound, written_again):
    """Damage that the checksum does not follow is refused, unless it changes nothing."""
    text = rng.choice(
        (damaged(rng, sound), json.dumps(mutated(rng, json.loads(sound))).encode()),
    )
    try:
        assert written_again(text) == sound
    except vd.FormatError:
        return "refused"
    return "unchanged"


def rebuilt(schedule):
    """By running its Python, which must be fit for a file."""
    scope = {"vd": vd}
    exec(str(schedule).encode(), scope)
    return scope["s"]


def may_run_long(algorithm):
    """Whether a large number bounds a loop."""
    return _has_large_number(tuple(stage.ranges for stage in algorithm.stages))


def compare(results, algorithm, arguments):
    """With the interpreter, unless indices may overflow or a scatter's winner is not specified."""
    writes = [w for stage in algorithm.stages if isinstance(stage, Scatter) for w in stage.writes]
    if _has_large_number(algorithm) or any(each.combiner == "set" for each in writes):
        return
    # Between what must raise and what must not, either may.
    with suppress(vd.BoundsError):
        results = results if isinstance(results, tuple) else (results,)
        for got, want in zip(results, interpret(algorithm, arguments), strict=True):
            np.testing.assert_allclose(np.float64(got), np.float64(want), 1e-2, 1e-2, strict=True)


def _has_large_number(part):
    numbers = [e.attr for e in walk(expressions(part)) if e.op == "const" and e.dtype.kind == "i"]
    return any(abs(each) > _LARGE for each in numbers)


@functools.cache
def _saved(name, has_sizes):
    kernel, schedule, arguments = SAMPLES[name]
    algorithm = kernel._definition.algorithm(arguments, (), differentiable=True)
    extents = extents_of(algorithm, arguments) if has_sizes else {}
    return saving.dumps(saving.Contents(algorithm, schedule, extents, schedule.target))


@functools.cache
def _records():
    case = record.Case("0" * 64, ((3, 4), None), ("dense",), vd.Schedule().to_json(), "a machine")
    schedules = SAMPLES["dense"].schedule, SAMPLES["scan"].schedule
    return record.dumps([record.Record("k(x)", case, each, 1.5, 0.001) for each in schedules])


def _loaded(text):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.vd").write_bytes(text)
        return vd.load(Path(folder, "kernel.vd"))


def _fenced(rng, arguments):
    side = rng.choice(("start", "end"))
    return [fenced(each, side) if isinstance(each, np.ndarray) else each for each in arguments]
