"""Join a differentiable program and ways of compiling into a script that checks its gradients."""

from dataclasses import dataclass, replace

from law.algorithms import Program
from law.cases import definition, draw_machine
from law.smooth import REAL, draw_smooth_program
from law.terms import chance, pick

_KERNELS = {
    "plain": "program",
    "nested": "slopes.nested(program)",
    "rule": "slopes.with_its_vjp_as_a_rule(program, args)",
}
_SHORT = 550


@dataclass(frozen=True)
class GradientTrial:
    """`first` and `second` name the ways in which the gradients of those orders are compiled."""

    program: Program
    wrt: tuple[int, ...]
    kernel: str
    first: str
    second: str
    target: str
    machine: str

    may_be_refused = False

    @property
    def topics(self):
        return {self.machine if self.target == "cpu" else self.target}

    @property
    def script(self):
        lines = [
            definition(self.program),
            f'machines.use("{self.machine}")',
            f"kernel, wrt = {_KERNELS[self.kernel]}.on({self.target!r}), {self.wrt}",
            f"slopes.check_first_order(kernel, args, wrt, {self.first})",
            f"slopes.check_second_order(kernel, args, wrt, {self.second})\n",
        ]
        return "\n".join(lines)

    def simpler(self):
        plain = {"second": "None", "first": "None", "kernel": "plain", "machine": "host"}
        for name, value in plain.items():
            if getattr(self, name) != value:
                yield replace(self, **{name: value})
        for at in self.wrt if self.wrt[1:] else ():
            yield replace(self, wrt=(at,))
        for program, _ in self.program.shorter():
            yield replace(self, program=program)


def draw_gradient(rng, target):
    program = draw_smooth_program(rng)
    while all(output.dtype != REAL for output in program.outputs):
        program = draw_smooth_program(rng)
    floats = [
        at
        for at, each in enumerate(program.arguments)
        if (each.tensor.dtype == REAL if each.tensor else "." in each.text)
    ]
    wrt = rng.sample(floats, rng.randint(1, len(floats))) if chance(rng, 30) else floats
    # The derivatives of a long kernel can take minutes to compile, above all for any sizes.
    is_short = len(program.source) <= _SHORT
    first = f"slopes.{pick(rng, called=1, for_any_sizes=2 * is_short)}"
    second = first if is_short and chance(rng, 30) else "None"
    kernel = pick(rng, plain=8, nested=1, rule=1)
    return GradientTrial(program, tuple(wrt), kernel, first, second, target, draw_machine(rng))
