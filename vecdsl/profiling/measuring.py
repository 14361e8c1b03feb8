"""`profile`: time one kernel."""

from typing import Any

from vecdsl.errors import concise
from vecdsl.jit import stage_times
from vecdsl.jit.compiled import Compiled
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.timing import race
from vecdsl.profiling.result import Profile
from vecdsl.profiling.subjects import ROUNDS, SECONDS, Subject


@concise
def profile(kernel: Kernel | Compiled, /, *arguments: Any, **constants: Any) -> Profile:
    """Time `kernel`, compiled for exactly these arguments. The result shows as a table.

    For a GPU the arrays are copied there beforehand, and there are no stage times and no roofline.
    """
    subject = Subject(kernel, arguments, constants)
    seconds = min(race([subject.watch], ROUNDS, SECONDS)[0])
    if subject.target != "cpu":
        return subject.profile(seconds, {})
    return subject.profile(seconds, stage_times.shares(subject.compiled, subject.arguments))
