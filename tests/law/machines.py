"""The CPUs that cases are compiled for, and the schedules that a tuner would try."""

import os
import random
from dataclasses import replace

from vecdsl import Schedule
from vecdsl.autoschedule.steering import Steering
from vecdsl.jit import pipeline
from vecdsl.jit.targets import TARGETS, gpu_for
from vecdsl.jit.variants import exact_variant
from vecdsl.target import MACHINES, current, host

RUNNABLE = (
    "host",
    *(name for name, each in MACHINES.items() if each.enabled_features <= host().enabled_features),
)


def use(name, cramped=False):
    """With `cramped` caches, the automatic schedule treats modest arrays as it does huge ones."""
    machine = host() if name == "host" else MACHINES[name]
    if cramped:
        machine = replace(machine, l1_bytes=4 << 10, l2_bytes=16 << 10, last_cache_bytes=64 << 10)
    MACHINES["drawn"], os.environ["VECDSL_MACHINE"] = machine, "drawn"


class _RandomSteering(Steering):
    def __init__(self, seed):
        super().__init__()
        self._seed = seed

    def pick(self, stage, choice, options):
        rng = random.Random(f"{self._seed} {stage} {choice}")
        return rng.choice(options) if options and rng.random() < 0.6 else None


def steered(program, args, target, seed):
    """The automatic schedule, with most of its choices made at random."""
    variant = exact_variant(*program._traced(tuple(args), {})[:2])
    processor = gpu_for(target, []) or current()
    return pipeline.steered(variant, Schedule(TARGETS[target]), processor, _RandomSteering(seed))
