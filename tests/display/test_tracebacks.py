import traceback
from pathlib import Path

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, take

PACKAGE = Path(vd.__file__).parent


def frames(call, kind):
    """The functions in the traceback, apart from this one, with a mark on vecdsl's own."""
    with pytest.raises(kind) as caught:
        call()
    entries = traceback.extract_tb(caught.value.__traceback__)[1:]
    return ["vecdsl" if Path(e.filename).is_relative_to(PACKAGE) else e.name for e in entries]


@vd.kernel
def misspelled(x):
    def body(i):
        return x[i] * gain  # noqa: F821

    return vd.func(x.shape, body)


@vd.kernel
def branching(x):
    def body(i):
        return 1 if x[i] else 0

    return vd.func(x.shape, body)


def badly_scheduled():
    s = vd.Schedule()
    s["taken"].vectorize("z")
    return take.with_schedule(s)


TABLE, NEAR, FAR = data(3), np.array([1]), np.array([7])


@pytest.mark.parametrize(
    "call, kind, inner",
    [
        (lambda: misspelled(TABLE), NameError, ["misspelled", "body"]),
        (lambda: branching(TABLE), vd.DefinitionError, ["branching", "body"]),
        (lambda: vd.profile(branching, TABLE), vd.DefinitionError, ["branching", "body"]),
        (lambda: take(TABLE, FAR), vd.BoundsError, []),
        (lambda: take.reference(TABLE, FAR), vd.BoundsError, []),
        (lambda: take.compile(TABLE, FAR)(TABLE, FAR), vd.BoundsError, []),
        (lambda: badly_scheduled()(TABLE, FAR), vd.ScheduleError, []),
        (lambda: badly_scheduled().lower(TABLE, FAR), vd.ScheduleError, []),
        (lambda: vd.Schedule()["y"].split("i", 0), vd.ScheduleError, []),
        (lambda: vd.Schedule.from_json("[]"), vd.FormatError, []),
        (lambda: vd.check(take, TABLE, NEAR, against=np.add), AssertionError, []),
        (lambda: vd.compare(take, TABLE, NEAR, against=np.add), AssertionError, []),
        (lambda: vd.check_grad(branching, TABLE), vd.DefinitionError, ["branching", "body"]),
        (lambda: vd.tune(branching, TABLE), vd.DefinitionError, ["branching", "body"]),
        (lambda: vd.exp(TABLE), vd.DefinitionError, []),
        (lambda: vd.func(3, lambda i: i), vd.DefinitionError, []),
        (lambda: vd.sum(3, lambda i: i), vd.DefinitionError, []),
        (lambda: vd.Spec(3, str), vd.DefinitionError, []),
        (lambda: vd.ops.conv2d(TABLE), vd.DefinitionError, []),
        (lambda: vd.vjp(np.sin), vd.DefinitionError, []),
        (lambda: vd.to_device(TABLE, "gpu"), vd.TargetError, []),
        (lambda: take.compile(TABLE, NEAR).export(f"{__file__}/take.o"), OSError, []),
    ],
)
def test_only_the_users_frames_are_left_unless_all_are_asked_for(call, kind, inner, monkeypatch):
    monkeypatch.delenv("VECDSL_TRACEBACK", raising=False)
    assert frames(call, kind) == ["<lambda>", *inner]
    monkeypatch.setenv("VECDSL_TRACEBACK", "full")
    assert frames(call, kind).count("vecdsl") > 1


def test_a_missing_argument_is_reported_from_the_call(monkeypatch):
    monkeypatch.delenv("VECDSL_TRACEBACK", raising=False)
    assert frames(lambda: vd.Schedule()["y"].split("i"), TypeError) == ["<lambda>"]


def test_a_bug_in_the_compiler_keeps_its_frames(monkeypatch):
    monkeypatch.setattr("vecdsl.lower.passes.simplified", None)
    assert frames(lambda: take.lower(TABLE, FAR), TypeError).count("vecdsl") > 3
