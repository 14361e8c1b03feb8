"""Whatever a tuner sets, the schedule is refused or right. And each choice is explained."""

import random
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

import vecdsl as vd
from autoschedule.pipelines import PIPELINES
from example_kernels import data, same
from vecdsl import target
from vecdsl.autoschedule.steering import Steering
from vecdsl.jit.pipeline import steered
from vecdsl.jit.variants import exact_variant

each_pipeline = pytest.mark.parametrize("pipeline", PIPELINES.values(), ids=PIPELINES)


def schedule_for(pipeline, steering, family="cpu"):
    algorithm, given, *_ = pipeline.kernel._traced(tuple(pipeline.arguments()), {})
    machine = target.current() if family == "cpu" else target.named_gpu()
    return steered(exact_variant(algorithm, given), vd.Schedule(family), machine, steering)


@each_pipeline
@pytest.mark.parametrize("family", ["cpu", "cuda"])
def test_with_no_settings_it_is_the_automatic_schedule(pipeline, family):
    steering = Steering()
    assert schedule_for(pipeline, steering, family) == schedule_for(pipeline, None, family)
    assert steering.work


@each_pipeline
def test_random_settings_give_other_schedules_and_the_same_result(pipeline):
    steering, rng = Steering(), random.Random(0)
    automatic = schedule_for(pipeline, steering)
    for _ in range(20):
        names = rng.sample(sorted(steering.knobs), min(len(steering.knobs), 4))
        settings = {name: rng.choice(steering.knobs[name].options) for name in names}
        if (schedule := schedule_for(pipeline, Steering(settings))) != automatic:
            try:
                compiled = pipeline.kernel.with_schedule(schedule).compile(*pipeline.arguments())
            except vd.ScheduleError:
                continue
            pipeline.check(compiled)
            return
    pytest.fail("no setting gave another schedule that is accepted")


@pytest.mark.parametrize("settings", [{}, {"sums: inline": False}])
def test_a_stage_is_not_stored_for_every_index_that_data_could_hold(settings):
    @vd.kernel
    def lookup(ends, columns):
        sums = vd.func(lambda y, x: vd.sum(3, lambda k: y * k + x), name="sums")
        rows = vd.range(ends[0], ends[1])
        return vd.func(columns.shape, lambda i: vd.sum(rows, lambda y: sums[y, columns[i]]))

    arrays = np.int16([0, 5]), np.zeros(100_000, np.int16)
    given = SimpleNamespace(kernel=lookup, arguments=lambda: arrays)
    schedule = schedule_for(given, Steering(settings))
    assert ("sums", "inline") in [(each.stage, each.method) for each in schedule.directives]


@pytest.mark.parametrize("name", ["blur", "dense", "softmax"])
def test_the_plain_settings_give_the_plain_loops(name):
    schedule = schedule_for(PIPELINES[name], Steering(is_plain=True))
    assert not {each.method for each in schedule.directives} - {"reorder", "split"}


@each_pipeline
@pytest.mark.parametrize("family", ["cpu", "cuda"])
def test_every_stage_is_explained(pipeline, family):
    kernel, arguments = pipeline.kernel.on(family), pipeline.arguments()
    lines = kernel.lower(*arguments).explanation.splitlines()
    assert {line.partition(": ")[0] for line in lines} >= set(kernel.stages(*arguments))


def test_the_explanation_follows_the_schedule():
    @vd.kernel
    def chain(a):
        doubled = vd.func(lambda y, x: 2 * a[y, x], name="doubled")
        rows = vd.func(a.shape[0], lambda y: vd.sum(8, lambda x: doubled[y, x]), name="rows")
        return vd.func(a.shape[0], lambda y: rows[y] + 1, name="out")

    s = vd.Schedule()
    s["out"].vectorize("y", 8)
    lines = chain.with_schedule(s).lower(vd.Spec((16, 8), "float32")).explanation.splitlines()
    assert lines[0] == "doubled: inlined, since each element is read about once."
    assert "rows: runs on one thread, since more would not pay." in lines
    assert lines[-1] == "out: scheduled by you."


def test_any_lanes_can_be_set_for_outputs_that_share_rows_of_run_time_length():
    kernel = vd.kernel(lambda x, y: (x * 2 + y, x.max((1, 2))))
    given = SimpleNamespace(kernel=kernel, arguments=lambda: [vd.Spec((None,) * 3, "float32")] * 2)
    schedule_for(given, steering := Steering())
    lanes = {name: knob.options for name, knob in steering.knobs.items() if name.endswith("lanes")}
    tiles = {name: knob.options[1] for name, knob in steering.knobs.items() if "tile i0" in name}
    shared = {name: True for name in steering.knobs if name.endswith("share tiles")}
    x, y = data(5, 7, 3), data(5, 7, 3)
    choices = [dict(zip(lanes, each, strict=True)) for each in product(*lanes.values())]
    schedules = [schedule_for(given, Steering(each | tiles | shared)) for each in choices]
    for schedule in schedules[::5]:
        for got, want in zip(kernel.with_schedule(schedule)(x, y), kernel(x, y), strict=True):
            same(got, want)
