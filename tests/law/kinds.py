"""The kinds of trial, and their shares of a campaign."""

import random
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from law.cases import draw_automatic, draw_scheduled, draw_steered
from law.gradients import draw_gradient, draw_varied_gradient
from law.terms import pick


class Kind(NamedTuple):
    weight: int
    draw: Callable
    on_gpu: bool = False


KINDS = {
    "scheduled": Kind(120, draw_scheduled),
    "dense": Kind(30, partial(draw_scheduled, dense=True)),
    "automatic": Kind(12, draw_automatic),
    "large": Kind(18, partial(draw_automatic, large=True)),
    "steered": Kind(12, draw_steered),
    "gradient": Kind(7, draw_gradient),
    "varied-gradient": Kind(9, draw_varied_gradient),
    "gpu-scheduled": Kind(24, draw_scheduled, on_gpu=True),
    "gpu-dense": Kind(6, partial(draw_scheduled, dense=True), on_gpu=True),
    "gpu-automatic": Kind(3, draw_automatic, on_gpu=True),
    "gpu-steered": Kind(3, draw_steered, on_gpu=True),
    "gpu-gradient": Kind(1, draw_gradient, on_gpu=True),
    "gpu-varied-gradient": Kind(2, draw_varied_gradient, on_gpu=True),
}


def draw_trial(seed, number, kinds=tuple(KINDS), gpu="cuda-emulator"):
    """One of `kinds`, and a trial of that kind."""
    rng = random.Random(f"{seed} {number}")
    name = pick(rng, **{each: KINDS[each].weight for each in kinds})
    return name, KINDS[name].draw(rng, gpu if KINDS[name].on_gpu else "cpu")
