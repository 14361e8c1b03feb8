"""Join a program, a schedule and ways of calling into a script that checks the law.

The script runs to its end if the law holds, and raises `ScheduleError` if it is refused. Compiling
takes nearly all of its time, so code for run-time sizes is called at several: each is a case.
"""

from dataclasses import dataclass, replace

from law.algorithms import Program, draw_program
from law.arrays import LAYOUTS
from law.machines import RUNNABLE
from law.schedules import Directive, draw_schedule, thinned
from law.terms import chance, spelled
from vecdsl.jit.targets import TARGETS

_DEFINITION = """\
import ml_dtypes
import numpy as np

import vecdsl as vd
from law import arrays, machines, narrow, slopes, steps
from law.calls import Calls


{decorator}{source}


def arguments({names}):
    return (
{arguments}    )


args = arguments({sizes})
"""

_RESIZINGS = 16


@dataclass(frozen=True, repr=False)
class Trial:
    """One schedule of one program.

    `specs` is the text of the arguments of `compile`, or empty to call the kernel itself. `out` is
    one of `LAYOUTS`, or empty. `steering` seeds a tuner's choices, in place of `directives`.
    """

    program: Program
    target: str
    directives: tuple[Directive, ...] = ()
    steering: int | None = None
    machine: str = "host"
    cramped: bool = False
    specs: str = ""
    out: str = ""
    resizings: tuple[tuple[int, ...], ...] = ()

    @property
    def may_be_refused(self):
        return bool(self.directives) or self.steering is not None

    @property
    def topics(self):
        """What it counts for in a `Tally`."""
        topics = {directive.name for directive in self.directives}
        topics.add("run-time sizes" if "None" in self.specs else "exact sizes")
        return topics | {self.machine if self.target == "cpu" else self.target}

    @property
    def script(self):
        schedule = f'vd.Schedule("{TARGETS[self.target]}")'
        if self.steering is not None:
            schedule = f'machines.steered(program, args, "{self.target}", {self.steering})'
        compiled = self.specs and f".compile({self.specs})"
        run = [
            f'kernel = program.with_schedule(s).on("{self.target}"){compiled}',
            f'calls = Calls(program, kernel, "{self.target}")',
            *self._calls(),
        ]
        # Only drawn directives may ask for too much. From the scheduler, that is a fault.
        if self.directives:
            run = ["with steps.limited(args):", *(f"    {line}" for line in run)]
        lines = [
            definition(self.program),
            f'machines.use("{self.machine}", cramped={self.cramped})',
            f"s = {schedule}",
            *map(str, self.directives),
            *run,
        ]
        return "\n".join(lines) + "\n"

    def _calls(self):
        in_range = f"in_range={self.program.in_range}"
        out = self.out and f", out=lambda x: {self.out.format('x')}"
        if self.specs and (self.out or not self.program.is_dense):
            # `compile` has made code for dense arrays, whatever is passed later.
            yield f"calls.check([*map(arrays.dense, args)], {in_range})"
        yield f"calls.check(args, {in_range}{out})"
        for sizes in self.resizings:
            yield f"calls.check_resized([*map(arrays.dense, arguments({_listed(sizes)}))])"

    def __repr__(self):
        return self.script

    def simpler(self):
        """Trials that each lack something that this one has."""
        plain = Trial(self.program, self.target)
        for name in ("resizings", "out", "directives", "steering", "cramped", "machine"):
            if getattr(self, name) != getattr(plain, name):
                yield replace(self, **{name: getattr(plain, name)})
        if self.specs and not self.resizings:
            yield replace(self, specs="")
        for sizes in self.resizings if self.resizings[1:] else ():
            yield replace(self, resizings=(sizes,))
        for program, gone in self.program.shorter():
            kept = tuple(each for each in self.directives if not each.names & gone)
            yield replace(self, program=program, directives=kept)
        for fewer in thinned(self.directives):
            yield replace(self, directives=fewer)


def _listed(values):
    return ", ".join(map(str, values))


def definition(program, decorator="@vd.kernel\n"):
    """Source that defines `program` and its arguments `args`."""
    return _DEFINITION.format(
        decorator=decorator,
        source=program.source,
        names=_listed(size.text for size in program.sizes),
        sizes=_listed(size.value for size in program.sizes),
        arguments="".join(f"        {argument.text},\n" for argument in program.arguments),
    )


def executed(source):
    scope = {"__name__": "case"}
    exec(compile(source, "case.py", "exec"), scope)
    return scope


def plain_function(program):
    """The function that the kernel traces, and its arguments."""
    scope = executed(definition(program, decorator=""))
    return scope["program"], scope["args"]


def draw_machine(rng):
    """It takes as much from `rng` on any host, so that what is drawn next is the same."""
    return RUNNABLE[int(rng.random() * len(RUNNABLE))]


def draw_automatic(rng, target, large=False, short=False):
    program = draw_program(rng, large, short)
    specs, varying = _draw_specs(rng, program) if chance(rng, 35 if large else 60) else ("", ())
    return Trial(
        program,
        target,
        machine=draw_machine(rng),
        cramped=chance(rng, 65 if large else 20),
        specs=specs,
        out=rng.choice(LAYOUTS) if chance(rng, 25) else "",
        resizings=_draw_resizings(rng, program, varying),
    )


def draw_steered(rng, target):
    large = target == "cpu" and chance(rng, 60)
    return replace(draw_automatic(rng, target, large), steering=rng.randrange(10**6))


def draw_scheduled(rng, target, dense=False):
    """A `dense` schedule has many directives for each stage of a short program."""
    trial = draw_automatic(rng, target, short=dense)
    try:
        scope = executed(definition(trial.program))
        stages = scope["program"].stages(*scope["args"])
    except Exception:
        # The script traces the kernel again, and so reports this failure as it would any other.
        stages = {}
    directives = draw_schedule(rng, trial.program, stages, TARGETS[target], dense)
    return replace(trial, directives=tuple(directives))


def _draw_specs(rng, program):
    """Their text, and the sizes that they leave open."""
    specs, varying, unknown = [], set(program.sizes), rng.choice([100, 100, 50])
    for at, argument in enumerate(program.arguments):
        if tensor := argument.tensor:
            shape = tuple(None if chance(rng, unknown) else extent.value for extent in tensor.shape)
            varying -= {each for each, n in zip(tensor.shape, shape, strict=True) if n is not None}
            specs.append(f"vd.Spec({shape}, {spelled(tensor.dtype)})")
        else:
            specs.append(f"args[{at}]")
    return ", ".join(specs), varying


def _draw_resizings(rng, program, varying):
    """None is larger than the program's own size, up to which its values are exact."""

    def resized(size):
        if size not in varying or chance(rng, 25):
            return size.value
        return rng.randint(min(size.value, int(not chance(rng, 25))), size.value)

    drawn = dict.fromkeys(tuple(map(resized, program.sizes)) for _ in range(2 * _RESIZINGS))
    own = tuple(size.value for size in program.sizes)
    return tuple(each for each in drawn if each != own)[:_RESIZINGS]
