"""Join a differentiable program and ways of compiling into a script that checks its gradients."""

from dataclasses import dataclass, replace

from law.algorithms import Program
from law.cases import definition, draw_machine, executed
from law.outlines import outlined
from law.schedules import Directive, draw_schedule, thinned
from law.smooth import REAL, draw_smooth_program
from law.terms import chance, pick, spelled
from vecdsl.jit.targets import TARGETS

_KERNELS = {
    "plain": "{}",
    "nested": "slopes.nested({})",
    "rule": "slopes.with_its_vjp_as_a_rule({}, args)",
}
_SHORT = 550


@dataclass(frozen=True)
class GradientTrial:
    """`first` and `second` name the ways in which the gradients of those orders are compiled.

    The first is compiled for `dtype`, and under `directives` or the choices that `steering` seeds.
    """

    program: Program
    wrt: tuple[int, ...]
    kernel: str
    first: str
    second: str
    target: str
    machine: str
    dtype: str = REAL
    directives: tuple[Directive, ...] = ()
    steering: int | None = None

    @property
    def may_be_refused(self):
        return bool(self.directives) or self.steering is not None

    @property
    def topics(self):
        topics = {directive.name for directive in self.directives} | {f"vjp in {self.dtype}"}
        return topics | {self.machine if self.target == "cpu" else self.target}

    @property
    def definitions(self):
        """Of `kernel` in float64, and of `tried` if that is narrower."""
        kernel, tried = (_KERNELS[self.kernel].format(name) for name in ("program", "narrowed"))
        lines = [
            definition(self.program),
            f"kernel, wrt = {kernel}.on({self.target!r}), {self.wrt}",
        ]
        if self.dtype == REAL:
            return "\n".join(lines)
        source = self.program.source.replace(spelled(REAL), spelled(self.dtype))
        lines.append(f"\n\n@vd.kernel\n{source.replace('program', 'narrowed', 1)}\n\n")
        return "\n".join([*lines, f"tried = {tried}.on({self.target!r})"])

    @property
    def script(self):
        lines, first = [self.definitions, f'machines.use("{self.machine}")'], self.first
        if self.directives:
            lines += [f's = vd.Schedule("{TARGETS[self.target]}")', *map(str, self.directives)]
            first = f"slopes.scheduled({first}, s)"
        elif self.steering is not None:
            first = f'slopes.steered({first}, "{self.target}", {self.steering})'
        if self.dtype != REAL:
            lines.append(f"narrow.check(tried, kernel, args, wrt, {spelled(self.dtype)}, {first})")
            first = "None"
        lines += [
            f"slopes.check_first_order(kernel, args, wrt, {first})",
            f"slopes.check_second_order(kernel, args, wrt, {self.second})\n",
        ]
        return "\n".join(lines)

    def simpler(self):
        plain = {"second": "None", "directives": (), "steering": None, "dtype": REAL}
        plain |= {"kernel": "plain", "machine": "host"}
        if self.dtype == REAL and not self.may_be_refused:
            plain["first"] = "None"
        for name, value in plain.items():
            if getattr(self, name) != value:
                yield replace(self, **{name: value})
        for at in self.wrt if self.wrt[1:] else ():
            yield replace(self, wrt=(at,))
        for program, _ in self.program.shorter():
            yield replace(self, program=program)
        for fewer in thinned(self.directives):
            yield replace(self, directives=fewer)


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


def draw_varied_gradient(rng, target):
    """Its first gradient has any float type, and any kind of schedule."""
    dtype = pick(rng, float64=3, float32=3, float16=2, bfloat16=2)
    trial = replace(draw_gradient(rng, target), second="None", dtype=dtype)
    match pick(rng, directives=5, steered=2, automatic=3 * (dtype != REAL)):
        case "directives":
            return replace(trial, directives=_draw_directives(rng, trial))
        case "steered":
            return replace(trial, steering=rng.randrange(10**6))
    return trial


def _draw_directives(rng, trial):
    name = "kernel" if trial.dtype == REAL else "tried"
    given = f"given = narrow.arguments({name}, args, {spelled(trial.dtype)})"
    try:
        scope = executed(f"{trial.definitions}\n{given}\ngradient = vd.vjp({name}, wrt)")
        gradient, given = scope["gradient"], scope["given"]
        algorithm = gradient._traced(tuple(given), {})[0]
    except Exception:
        # The script derives the gradient again, and so reports this failure as it would any other.
        return ()
    program = outlined(trial.program, algorithm)
    return tuple(draw_schedule(rng, program, gradient.stages(*given), TARGETS[trial.target]))
