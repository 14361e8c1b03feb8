"""Fuzz the readers. From tests/: python -m readers.campaign --seed 1 --cases 1000

Each fault is printed with the options that repeat it. Exits with 1 if there was any.
"""

import argparse
import faulthandler
import itertools
import math
import multiprocessing
import os
import pkgutil
import random
import resource
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from time import monotonic

# Each trial, and its share of the cases. Those that compile every time get the least.
TRIALS = {
    "kernel": ("readers.trials:saved_kernel", 40),
    "schedule": ("readers.trials:schedule", 20),
    "records": ("readers.trials:records", 10),
    "program": ("readers.tf_trials:program", 20),
    "layer": ("readers.tf_trials:layer", 9),
    "names": ("readers.names:names", 1),
}
_MOST_BYTES = 4 << 30


def outcome_of(trial, seed, number):
    """What became of one case. Capitals mark a failure."""
    try:
        return pkgutil.resolve_name(TRIALS[trial][0])(random.Random(f"{seed} {number}"))
    except Exception:
        traceback.print_exc(limit=-4)
        return "FAULT"


def _prepare(cache):
    # TensorFlow would log each refusal.
    os.environ.update(VECDSL_CACHE_DIR=cache, TF_CPP_MIN_LOG_LEVEL="3")
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    faulthandler.enable()


def _watched(trial, seed, number, seconds):
    """A hang ends the process, as a crash does, and prints where it was. Imports are not timed."""
    pkgutil.resolve_name(TRIALS[trial][0])
    faulthandler.dump_traceback_later(seconds, exit=True)
    outcome = outcome_of(trial, seed, number)
    faulthandler.cancel_dump_traceback_later()
    return outcome


def _outcomes(options, cache):
    shares = [TRIALS[each][1] for each in options.trials]
    cases, end = range(options.first, options.first + options.cases), monotonic() + options.seconds
    numbers = itertools.takewhile(lambda _: monotonic() < end, cases)
    while True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare, [cache]) as one:
            for number in numbers:
                (trial,) = random.Random(number).choices(options.trials, shares)
                try:
                    case = one.submit(_watched, trial, options.seed, number, options.timeout)
                    yield trial, number, case.result()
                except BrokenProcessPool:
                    yield trial, number, "CRASH OR HANG"
                    break
            else:
                return


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m readers.campaign", description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one case")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no case after these")
    options = parser.parse_args(argv)
    tally = {each: Counter() for each in options.trials}
    with tempfile.TemporaryDirectory(prefix="vecdsl-readers-") as cache:
        for trial, number, outcome in _outcomes(options, cache):
            tally[trial][outcome] += 1
            if outcome.isupper():
                again = f"--trials {trial} --seed {options.seed} --first {number} --cases 1"
                print(f"{outcome}: {again}", flush=True)
    for trial, counts in tally.items():
        print(f"{trial}: {', '.join(f'{n} {outcome}' for outcome, n in counts.most_common())}")
    return int(any(outcome.isupper() for counts in tally.values() for outcome in counts))


if __name__ == "__main__":
    sys.exit(main())
