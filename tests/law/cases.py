"""Join a program, a schedule and a way of calling into a standalone script that checks the law.

The script runs to its end if the law holds, and raises `ScheduleError` if it is refused.
"""

from dataclasses import dataclass, replace

from law.algorithms import Program, draw_program
from law.schedules import Directive, draw_schedule
from law.terms import as_tuple, chance, spelled
from vecdsl.jit.targets import TARGETS

_DEFINITION = """\
import ml_dtypes
import numpy as np

import vecdsl as vd


{decorator}{source}


def data(seed, shape, dtype, low, high):
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(dtype)


args = (
{arguments})
"""

_RESULTS = """
def results(kernel, **out):
    try:
        found = kernel(*args, **out)
    except vd.BoundsError:
        {on_bounds_error}
    return found if isinstance(found, tuple) else (found,)


want = results(program.reference)
"""

_CALL = "got = results(kernel)\n"

_CALL_WITH_OUT = """\
outputs = {outputs}
frames = [np.full((3, *({step} * n + 2 for n in shape)), 77).astype(t) for shape, t in outputs]
views = tuple(frame[(1, *[slice(1, -1, {step})] * (frame.ndim - 1), ...)] for frame in frames)
blanks = [frame.copy() for frame in frames]
try:
    got = results(kernel, out={out}) and [view.copy() for view in views]
except vd.ScheduleError:
    assert all(map(np.array_equal, frames, blanks)), "a refused schedule wrote to out"
    raise
for view in views:
    view[...] = np.asarray(77).astype(view.dtype)
assert all(map(np.array_equal, frames, blanks)), "the kernel wrote outside out"
"""

_COMPARISON = """\
assert want or not got, "the reference raises BoundsError, and the kernel does not"
for a, b in zip(got, want, strict=True) if got else ():
    assert a.dtype == b.dtype, (a.dtype, b.dtype)
    if b.dtype == ml_dtypes.bfloat16:
        a, b = a.astype(np.float32), b.astype(np.float32)
    np.testing.assert_array_equal(a, b, strict=True)
"""


@dataclass(frozen=True, repr=False)
class Case:
    """`specs` is the text of the arguments of `compile`, or empty to call the kernel itself."""

    program: Program
    directives: tuple[Directive, ...]
    specs: str
    call: str
    target: str

    @property
    def script(self):
        lines = [f's = vd.Schedule("{TARGETS[self.target]}")', *map(str, self.directives)]
        compiled = self.specs and f".compile({self.specs})"
        lines.append(f'kernel = program.with_schedule(s).on("{self.target}"){compiled}')
        on_bounds_error = "raise" if self.program.in_range else "return None"
        parts = [definition(self.program), _RESULTS.format(on_bounds_error=on_bounds_error)]
        return "\n".join([*parts, *lines, self.call + _COMPARISON])

    def __repr__(self):
        return self.script

    def simpler(self):
        """Cases that each lack one thing that this one has."""
        if self.call != _CALL:
            yield replace(self, call=_CALL)
        if self.specs:
            yield replace(self, specs="")
        for at in reversed(range(len(self.directives))):
            yield replace(self, directives=self.directives[:at] + self.directives[at + 1 :])


def definition(program, decorator="@vd.kernel\n"):
    """Source that defines `program` and its arguments `args`."""
    arguments = "".join(f"    {argument.text},\n" for argument in program.arguments)
    return _DEFINITION.format(decorator=decorator, source=program.source, arguments=arguments)


def executed(source):
    scope = {"__name__": "case"}
    exec(compile(source, "case.py", "exec"), scope)
    return scope


def plain_function(program):
    """The function that the kernel traces, and its arguments."""
    scope = executed(definition(program, decorator=""))
    return scope["program"], scope["args"]


def draw_case(rng, target="cpu"):
    program = draw_program(rng)
    try:
        scope = executed(definition(program))
        stages = scope["program"].stages(*scope["args"])
    except Exception:
        # The script traces the kernel again, and so reports this failure as it would any other.
        stages = {}
    directives = tuple(draw_schedule(rng, program, stages, TARGETS[target]))
    return Case(program, directives, _draw_specs(rng, program), _draw_call(rng, program), target)


def _draw_specs(rng, program):
    if not chance(rng, 55):
        return ""
    specs, unknown = [], rng.choice([100, 100, 50])
    for at, argument in enumerate(program.arguments):
        if tensor := argument.tensor:
            shape = tuple(None if chance(rng, unknown) else extent.value for extent in tensor.shape)
            specs.append(f"vd.Spec({shape}, {spelled(tensor.dtype)})")
        else:
            specs.append(f"args[{at}]")
    return ", ".join(specs)


def _draw_call(rng, program):
    if not chance(rng, 45):
        return _CALL
    outputs = as_tuple(
        f"({tuple(extent.value for extent in output.shape)}, {spelled(output.dtype)})"
        for output in program.outputs
    )
    out = "views" if len(program.outputs) > 1 else "views[0]"
    return _CALL_WITH_OUT.format(outputs=outputs, out=out, step=rng.choice([1, 1, 2]))
