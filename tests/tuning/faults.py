"""Benches in which code misbehaves, as a fault of the compiler would make it."""

import ctypes
import os
import time

from vecdsl.tuning.bench import Bench

CRASHES, HANGS, IS_WRONG, WRITES_NOTHING, RAISES = (f'"j", {n})' for n in (2, 3, 5, 6, 7))


class Faulty(Bench):
    """The number of lanes in a schedule picks its fault."""

    def _compile(self, schedule):
        compiled = super()._compile(schedule)
        text = str(compiled.schedule)

        def call(*arguments, out=None):
            if CRASHES in text:
                ctypes.string_at(0)
            if HANGS in text:
                time.sleep(1000)
            if RAISES in text:
                raise MemoryError("no room")
            if WRITES_NOTHING in text:
                return out
            result = compiled(*arguments, out=out)
            result[-1, -1] += IS_WRONG in text
            return result

        return call


class Doomed(Bench):
    def __init__(self, job):
        os._exit(3)


class Stalling(Bench):
    """The machine is busy throughout the survey."""

    _races = 0

    def results(self, schedule):
        return super().results(schedule)[0], 1.0

    def race(self, schedules, rounds, seconds):
        self._races += 1
        return [[1.0]] if self._races == 1 else super().race(schedules, rounds, seconds)
