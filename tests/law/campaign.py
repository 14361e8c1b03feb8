"""Test the law on any number of cases. From tests/: python -m law.campaign --seed 1 --cases 1000

Each failing case is written to a folder as a script that reproduces it. Exits with 1 if any failed.
"""

import argparse
import random
import re
import sys
from collections import Counter
from pathlib import Path

from law.cases import draw_case
from law.tally import Tally
from law.worker import Worker, verdict_of
from vecdsl.jit.targets import TARGETS


def shrunk(worker, case, verdict):
    """`case` without the directives and options that its failure does not need."""
    while True:
        for simpler in case.simpler():
            found = verdict_of(worker, simpler)
            if (found.kind, found.summary[:30]) == (verdict.kind, verdict.summary[:30]):
                case, verdict = simpler, found
                break
        else:
            return case, verdict


def campaign_parser(module, description, timeout):
    """The options that every campaign has."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "build/law")
    parser.add_argument("--timeout", type=float, default=timeout, help="seconds for one case")
    parser.add_argument("--target", choices=TARGETS, default="cpu")
    return parser


def _arguments(argv):
    parser = campaign_parser("law.campaign", __doc__, timeout=60)
    parser.add_argument("--shrink", action="store_true", help="drop needless directives")
    parser.add_argument("--refusals", action="store_true", help="write refused cases too")
    return parser.parse_args(argv)


def main(argv=None):
    options = _arguments(argv)
    tally, reasons, failures = Tally(options.target), Counter(), 0
    with Worker(options.timeout) as worker:
        for number in range(options.first, options.first + options.cases):
            case = draw_case(random.Random(f"{options.seed} {number}"), options.target)
            verdict = verdict_of(worker, case)
            tally.count(case, verdict)
            if verdict.kind == "refused":
                reasons[re.sub(r"^\S+:\d+: |'[^']*'|\d+", "_", verdict.summary)[:90]] += 1
            if verdict.kind == "accepted" or (verdict.lawful and not options.refusals):
                continue
            failures += not verdict.lawful
            if options.shrink and verdict.kind != "hang":
                case, verdict = shrunk(worker, case, verdict)
            options.folder.mkdir(parents=True, exist_ok=True)
            path = options.folder / f"{verdict.kind}_{options.seed}_{number}.py"
            path.write_text(f"# {verdict.summary}\n{case.script}", encoding="utf-8")
            print(f"{path}: {verdict.summary}", flush=True)
    for reason, count in reasons.most_common(10):
        print(f"refused {count:5}: {reason}")
    print(tally)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
