"""Test gradients on any number of cases. From tests/: python -m law.gradients --cases 1000

Each failing case is written to a folder as a script, which reproduces it with tests/ on
PYTHONPATH. Exits with 1 if any failed.
"""

import random
import sys
from collections import Counter
from dataclasses import dataclass, replace

from law.algorithms import Program
from law.campaign import campaign_parser
from law.cases import definition
from law.smooth import REAL, draw_smooth_program
from law.terms import chance, pick
from law.worker import Worker

_KERNELS = {
    "plain": "program",
    "nested": "slopes.nested(program)",
    "rule": "slopes.with_its_vjp_as_a_rule(program, args)",
}


@dataclass(frozen=True)
class GradientCase:
    """`first` and `second` name the ways in which the gradients of those orders are compiled."""

    program: Program
    wrt: tuple[int, ...]
    kernel: str
    first: str
    second: str
    target: str = "cpu"

    @property
    def script(self):
        lines = [
            "from law import slopes",
            "from law.slopes import reals",
            definition(self.program),
            f"kernel, wrt = {_KERNELS[self.kernel]}.on({self.target!r}), {self.wrt}",
            f"slopes.check_first_order(kernel, args, wrt, {self.first})",
            f"slopes.check_second_order(kernel, args, wrt, {self.second})\n",
        ]
        return "\n".join(lines)


def draw_gradient_case(seed, number):
    rng = random.Random(f"{seed} {number}")
    program = draw_smooth_program(rng)
    while all(output.dtype != REAL for output in program.outputs):
        program = draw_smooth_program(rng)
    floats = [
        at
        for at, each in enumerate(program.arguments)
        if (each.tensor.dtype == REAL if each.tensor else "." in each.text)
    ]
    wrt = rng.sample(floats, rng.randint(1, len(floats))) if chance(rng, 30) else floats
    first = f"slopes.{pick(rng, called=1, for_any_sizes=1)}"
    second = first if chance(rng, 20) else "None"
    return GradientCase(program, tuple(wrt), pick(rng, plain=8, nested=1, rule=1), first, second)


def gradient_verdict(worker, case):
    """As the worker's, or `rough` where finite differences cannot tell."""
    verdict = worker.judge(case.script)
    return replace(verdict, kind="rough") if verdict.summary.startswith("RoughError") else verdict


def _arguments(argv):
    parser = campaign_parser("law.gradients", __doc__, timeout=120)
    parser.add_argument("--longest", type=int, help="pass over kernels of more characters")
    parser.add_argument("--interpreted", action="store_true", help="compile nothing: much faster")
    return parser.parse_args(argv)


def main(argv=None):
    options, verdicts = _arguments(argv), Counter()
    with Worker(options.timeout) as worker:
        for number in range(options.first, options.first + options.cases):
            case = replace(draw_gradient_case(options.seed, number), target=options.target)
            if options.longest and len(case.program.source) > options.longest:
                continue
            if options.interpreted:
                case = replace(case, first="None", second="None")
            verdict = gradient_verdict(worker, case)
            verdicts[verdict.kind] += 1
            if verdict.kind == "accepted":
                continue
            options.folder.mkdir(parents=True, exist_ok=True)
            path = options.folder / f"gradient_{verdict.kind}_{options.seed}_{number}.py"
            path.write_text(f"# {verdict.summary}\n{case.script}", encoding="utf-8")
            print(f"{path}: {verdict.summary}", flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in verdicts.most_common()))
    return int(bool(verdicts.keys() - {"accepted", "rough"}))


if __name__ == "__main__":
    sys.exit(main())
