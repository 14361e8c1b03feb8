"""Test the law until enough cases in a row are accepted. From tests/: python -m law.campaign

Each failure restarts the count, and is shrunk and written as a script, which runs with tests/ on
PYTHONPATH. Exits with 1 if anything failed, or if the campaign was stopped early.
"""

import argparse
import itertools
import os
import re
import signal
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

from law.kinds import KINDS, draw_trial
from law.tally import Tally
from law.worker import FAILURES, UNJUDGED, StoppedError, Worker


def shrinking(worker, trial, verdict):
    """Ever simpler trials that fail as `trial` does, each with its verdict."""

    def symptom(each):
        return each.kind, re.sub(r"\d+", "", each.summary)[:30]

    while True:
        for simpler in trial.simpler():
            if symptom(found := worker.verdict_of(simpler)) == symptom(verdict):
                trial = simpler
                yield trial, found
                break
        else:
            return


class Campaign:
    def __init__(self, options):
        self.options, self.tally = options, Tally()
        self.stopping, self.lock = threading.Event(), threading.Lock()
        self.numbers = itertools.count(options.first)

    @property
    def is_over(self):
        has_failed = self.options.exit_first and self.tally.failures
        return has_failed or self.tally.streak >= self.options.cases

    def run(self):
        options, started = self.options, time.monotonic()
        with ThreadPoolExecutor(options.workers) as pool:
            jobs = [pool.submit(self._work) for _ in range(options.workers)]
            try:
                while True:
                    done, running = wait(jobs, options.every, FIRST_EXCEPTION)
                    for job in done:
                        job.result()
                    if not running:
                        return
                    with self.lock:
                        progress = self.tally.progress()
                    print(f"{time.monotonic() - started:6.0f} s: {progress}", flush=True)
            finally:
                self.stopping.set()

    def _work(self):
        options = self.options
        with Worker(options.timeout, self.stopping) as worker, suppress(StoppedError):
            while not (self.is_over or self.stopping.is_set()):
                number = next(self.numbers)
                kind, trial = draw_trial(options.seed, number, options.kinds, options.gpu)
                if not options.matching.search(trial.script):
                    continue
                verdict = worker.verdict_of(trial)
                with self.lock:
                    self.tally.count(kind, trial, verdict)
                if verdict.kind in (*FAILURES, *UNJUDGED, *["refused"] * options.refusals):
                    self._keep(worker, f"{kind}_{options.seed}_{number}", trial, verdict)

    def _keep(self, worker, name, trial, verdict):
        path = self.options.folder / f"{verdict.kind}_{name}.py"
        _write(path, trial, verdict)
        print(f"{path}: {verdict.summary}", flush=True)
        if self.options.shrink and verdict.kind not in ("hang", *UNJUDGED):
            for simpler, found in shrinking(worker, trial, verdict):
                _write(path, simpler, found)


def _write(path, trial, verdict):
    comments = "".join(f"# {line}\n" for line in [verdict.summary, *verdict.details.splitlines()])
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(comments + trial.script, encoding="utf-8")


def _arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m law.campaign", description=__doc__)
    add = parser.add_argument
    add("--cases", type=int, default=20_000, help="accepted cases in a row at which to end")
    add("--workers", type=int, default=len(os.sched_getaffinity(0)))
    add("--seed", type=int, default=0)
    add("--first", type=int, default=0, help="the number of the first trial")
    add("--kinds", nargs="+", choices=KINDS, default=tuple(KINDS))
    add("--matching", type=re.compile, default="", help="skip trials whose script lacks this")
    add("--gpu", choices=("cuda-emulator", "cuda"), default="cuda-emulator")
    add("--timeout", type=float, default=60, help="seconds of CPU time for one trial")
    add("--every", type=float, default=60, help="seconds between lines of progress")
    add("--folder", type=Path, default=Path(__file__).parents[2] / "build/law")
    add("--shrink", action=argparse.BooleanOptionalAction, default=True)
    add("--exit-first", action="store_true", help="end at the first failure")
    add("--refusals", action="store_true", help="write refused trials too")
    return parser.parse_args(argv)


def main(argv=None):
    campaign = Campaign(_arguments(argv))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: campaign.stopping.set())
    try:
        campaign.run()
    finally:
        print(campaign.tally, flush=True)
    return int(campaign.tally.failures > 0 or not campaign.is_over)


if __name__ == "__main__":
    sys.exit(main())
