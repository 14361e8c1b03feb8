"""`tune`: check its arguments, and run the tuner for a kernel and for its gradient."""

import math
import numbers
from collections.abc import Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from vecdsl.errors import DefinitionError, concise, located
from vecdsl.jit.arguments import cleaned
from vecdsl.jit.gradients import vjp
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.saving import Contents
from vecdsl.jit.variants import extents_of
from vecdsl.runtime.threads import thread_count
from vecdsl.tuning.cotangents import random_cotangents
from vecdsl.tuning.result import Tuned
from vecdsl.tuning.spaces import Template

if TYPE_CHECKING:
    from vecdsl.tuning.run import Options

# Each worker holds a copy of the arguments, and timing takes turns, so more gain little.
_MOST_WORKERS = 8


@concise
def tune(
    kernel: Kernel,
    /,
    *arguments: Any,
    seconds: float = 60,
    executor: Executor | None = None,
    workers: int | None = None,
    template: Template | None = None,
    gradient: bool = False,
    start: str = "automatic",
    progress: bool | None = None,
    seed: int | None = None,
    constants: Mapping[str, Any] | None = None,
    **others: Any,
) -> Tuned:
    """Search for about `seconds` for a schedule that is faster for these arguments.

    The result is never slower than the kernel as it is. Later calls with such arguments use it, in
    any process on this kind of machine. Ctrl-C ends the search early, and a second run resumes it.

    `executor` runs the trials, `workers` of them at a time. `template(choose)` returns a schedule,
    and calls `choose(name, options)` for each of its choices. With `gradient`, half the time goes
    to the kernel's `vjp`. With `start="plain"` the search begins at the plain loops, takes from
    the scheduler only which loops to vectorize first, and keeps no record. The `progress` bar is by
    default shown in a terminal and in a notebook. Other keywords are the kernel's, and so is what
    `constants` holds, which is for those that have the name of one of these.
    """
    # Optuna and tqdm take long to import.
    from vecdsl.tuning.run import Options

    _check(kernel, seconds, executor, workers, template, start, seed, constants)
    constants = {**(constants or {}), **others}
    with ExitStack() as stack:
        workers = workers or (_MOST_WORKERS if executor else min(thread_count(), _MOST_WORKERS))
        sandboxes = 1 if executor else workers
        if executor is None:
            executor = ThreadPoolExecutor(workers, "vecdsl-tune")
            stack.callback(executor.shutdown, wait=False)
        share = seconds / 2 if gradient else seconds
        is_plain = start == "plain"
        options = Options(share, executor, workers, sandboxes, template, is_plain, progress, seed)
        if not gradient:
            return _tuned(kernel, arguments, constants, options)
        inputs, keywords = kernel._definition.bind(arguments, constants)
        backward, given = vjp(kernel), (*inputs, *random_cotangents(kernel, inputs, keywords))
        backward.stages(*given, **keywords)
        forward = _tuned(kernel, arguments, constants, options)
        if forward.interrupted:
            return forward
        try:
            found = _tuned(backward, given, keywords, replace(options, template=None))
        except KeyboardInterrupt:
            return replace(forward, interrupted=True)
    both = kernel.with_schedule(forward.schedule, gradient=found.schedule)
    return replace(forward, kernel=both, gradient=found, interrupted=found.interrupted)


def _tuned(
    kernel: Kernel, arguments: tuple[Any, ...], constants: dict[str, Any], options: "Options"
) -> Tuned:
    from vecdsl.tuning.run import run

    algorithm, given, schedule, target = kernel._traced(arguments, constants)
    contents = Contents(algorithm, schedule, extents_of(algorithm, given), target)
    return run(kernel, contents, cleaned(kernel._definition.bind(arguments, constants)[0]), options)


def _check(
    kernel: object,
    seconds: Any,
    executor: object,
    workers: Any,
    template: object,
    start: object,
    seed: Any,
    constants: object,
) -> None:
    if not isinstance(kernel, Kernel):
        problem = f"expected a kernel, not {kernel!r:.60}. Decorate it with @vd.kernel"
    elif not isinstance(seconds, numbers.Real) or not 0 < float(seconds) < math.inf:
        problem = f"`seconds` must be a positive number, not {seconds!r:.60}"
    elif executor is not None and not isinstance(executor, Executor):
        problem = (
            f"`executor` must be a concurrent.futures.Executor, not {executor!r:.60}. "
            "For Dask, pass `client.get_executor()`"
        )
    elif workers is not None and (not isinstance(workers, numbers.Integral) or int(workers) < 1):
        problem = f"`workers` must be a positive integer, not {workers!r:.60}"
    elif template is not None and not callable(template):
        problem = "`template` must be a function that takes `choose` and returns a schedule"
    elif start not in ("automatic", "plain"):
        problem = f"`start` must be 'automatic' or 'plain', not {start!r:.60}"
    elif seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32):
        problem = f"`seed` must be an integer from 0 to 2**32 - 1, not {seed!r:.60}"
    elif constants is not None and not isinstance(constants, Mapping):
        problem = f"`constants` must map names to values, and is {constants!r:.60}"
    else:
        return
    raise DefinitionError(located(f"{problem}."))
