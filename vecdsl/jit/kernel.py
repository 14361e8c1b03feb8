"""`Kernel`: a Python function that runs as compiled code."""

import functools
import operator
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from vecdsl.errors import DefinitionError, ScheduleError, concise, drop_frames, located
from vecdsl.jit.arguments import Example, cleaned, examples, resident
from vecdsl.jit.compiled import Compiled
from vecdsl.jit.constants import frozen
from vecdsl.jit.definition import KEPT, Definition
from vecdsl.jit.lowered import Lowered
from vecdsl.jit.program import program_for
from vecdsl.jit.saving import Contents
from vecdsl.jit.shortcuts import Shortcuts
from vecdsl.jit.targets import TARGETS, checked, device_for, gpu_for, target_for, views_among
from vecdsl.jit.variants import exact_variant, extents_of
from vecdsl.lang.reference import interpret
from vecdsl.lang.stages import Algorithm, loop_names
from vecdsl.lang.tracing.recorder import is_tracing
from vecdsl.schedule import Schedule
from vecdsl.schedule.schedule import without
from vecdsl.showing import Shown

if TYPE_CHECKING:
    from vecdsl.display.markup import Display

Function = TypeVar("Function", bound=Callable[..., Any])


class Schedules(NamedTuple):
    """The schedule of a kernel and that of its gradient, for one target."""

    forward: Schedule
    gradient: Schedule | None = None


class Kernel(Shown):
    """What `@vd.kernel` gives. Call it with arrays, and `out=` to write the result in place."""

    def __init__(
        self, definition: Definition, schedules: Mapping[str, Schedules], target: str | None = None
    ) -> None:
        functools.update_wrapper(self, definition.function, updated=())
        self._definition, self._schedules, self._target = definition, schedules, target
        forward = self._forward = {
            each: schedules[family].forward if family in schedules else Schedule(family)
            for each, family in TARGETS.items()
        }
        keep = functools.lru_cache(KEPT)
        self._program_of = keep(
            lambda algorithm, gone, target, device: program_for(
                algorithm, without(forward[target], gone), device
            )
        )
        self._shortcuts_for = keep(lambda constants: Shortcuts())
        self._shortcuts = Shortcuts()  # for calls with no keywords

    def __call__(self, /, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
        if is_tracing():
            if out is not None:
                message = "a kernel inside a kernel cannot write to `out`. Use its result."
                raise DefinitionError(located(message))
            return self._definition.call(*self._definition.bind(arguments, keywords))
        if not keywords:
            for entry in self._shortcuts.entries:
                result = entry(arguments, out)
                if type(result) is not int:
                    return result
        try:
            return self._dispatch(arguments, keywords, out)
        except Exception as error:
            drop_frames(error)
            raise

    @concise
    def with_schedule(self, schedule: Schedule, gradient: Schedule | None = None) -> "Kernel":
        """A new kernel with a copy of `schedule` for its target. Other targets keep theirs.

        `gradient` is the schedule of the kernel's `vjp`.
        """
        for each in (schedule,) if gradient is None else (schedule, gradient):
            if not isinstance(each, Schedule):
                raise ScheduleError(located(f"expected a vd.Schedule, not {each!r:.60}."))
            if each.target != schedule.target:
                targets = f"{schedule.target!r}, but the gradient's is for {each.target!r}"
                raise ScheduleError(located(f"the schedule is for {targets}."))
        pair = Schedules(schedule.copy(), None if gradient is None else gradient.copy())
        return Kernel(self._definition, {**self._schedules, schedule.target: pair}, self._target)

    @concise
    def gradient(self, function: Function) -> Function:
        """Make `function(*inputs, *cotangents)` the gradient, in place of the derived one.

        It returns one value or None for each input, and may take the keyword constants. Give it
        before the kernel is first differentiated.
        """
        if not callable(function):
            raise DefinitionError(located(f"a gradient is a function, not {function!r:.60}."))
        self._definition.gradient = function
        return function

    @concise
    def on(self, target: str) -> "Kernel":
        """A new kernel that runs on `target`, wherever its arrays lie. Those elsewhere are copied.

        Without this, a kernel runs on a GPU if one of its arrays is there.
        """
        return Kernel(self._definition, self._schedules, checked(target))

    @concise
    def reference(self, /, *arguments: Any, **keywords: Any) -> Any:
        """The result from a plain interpreter, which shares no code with the compiler."""
        arguments, constants = self._definition.bind(arguments, keywords)
        arguments = cleaned(arguments)
        algorithm = self._definition.algorithm(arguments, frozen(constants))
        results = interpret(algorithm, arguments)
        return results if algorithm.returns_tuple else results[0]

    @concise
    def stages(self, /, *arguments: Any, **keywords: Any) -> dict[str, tuple[str, ...]]:
        """Each stage's index names and then its reduction names, producers first."""
        algorithm = self._traced(arguments, keywords)[0]
        return {stage.name: loop_names(stage) for stage in algorithm.stages}

    @concise
    def lower(self, /, *arguments: Any, **keywords: Any) -> Lowered:
        """The schedule, the loops and the code for exactly these shapes and strides."""
        algorithm, given, schedule, target = self._traced(arguments, keywords)
        gpu = gpu_for(target, views_among(given))
        return Lowered(exact_variant(algorithm, given), schedule, gpu, target)

    @concise
    def compile(self, /, *arguments: Any, **keywords: Any) -> Compiled:
        """A callable for these types and shapes, which can be saved and pickled."""
        algorithm, given, schedule, target = self._traced(arguments, keywords)
        return Compiled(Contents(algorithm, schedule, extents_of(algorithm, given), target), given)

    @concise
    def equations(self, /, *arguments: Any, **keywords: Any) -> "Display":
        """Its stage graph and equations for such arguments, to show in a notebook or to print."""
        from vecdsl.display.algorithms import algorithm_display

        return algorithm_display(self._traced(arguments, keywords)[0])

    @concise
    def visits(self, /, *arguments: Any, **keywords: Any) -> "Display":
        """A picture of the order in which its schedule fills small arrays, and of one tile."""
        from vecdsl.display.visits import visits_display

        algorithm, given, *_ = self._traced(arguments, keywords)
        return visits_display(algorithm, given, self.lower(*arguments, **keywords))

    def __repr__(self) -> str:
        return f"<kernel {self._definition.name}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        from vecdsl.jit.pickling import reduced

        return reduced(self, caller=sys._getframe(1).f_globals.get("__name__", ""))

    def _traced(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Algorithm, tuple[Example, ...], Schedule, str]:
        arguments, values = self._definition.bind(arguments, keywords)
        given, constants = examples(arguments), frozen(values)
        algorithm = self._definition.algorithm(given, constants)
        target = target_for(self._target, views_among(given))
        gone = self._definition.left_out(self._forward[target], given, constants)
        return algorithm, given, without(self._forward[target], gone), target

    def _dispatch(self, given: tuple[Any, ...], keywords: dict[str, Any], out: Any) -> Any:
        arguments, values = self._definition.bind(given, keywords)
        constants = frozen(values)
        shortcuts = self._shortcuts_for(constants) if keywords else self._shortcuts
        is_untried = bool(keywords) or len(arguments) != len(given)
        if is_untried and (result := shortcuts.attempt(arguments, out)) is not None:
            return result
        clean = cleaned(arguments) if self._target == "cpu" else resident(arguments)
        is_untried = any(map(operator.is_not, clean, arguments))
        if is_untried and (result := shortcuts.attempt(clean, out)) is not None:
            return result
        algorithm = self._definition.algorithm(clean, constants)
        views = views_among(clean, out)
        target = target_for(self._target, views)
        gone = self._definition.left_out(self._forward[target], clean, constants)
        program = self._program_of(algorithm, gone, target, device_for(target, views))
        return program.run(clean, out, shortcuts)


@concise
def kernel(function: Callable[..., Any]) -> Kernel:
    """Make `function` a kernel: it is traced on symbolic tensors, compiled, and run on arrays.

    Keyword-only parameters are compile-time constants. It returns a tensor or a tuple of tensors.
    """
    if isinstance(function, Kernel):
        return function
    return Kernel(Definition(function), {"cpu": Schedules(Schedule())})


def unpickled(
    source: Callable[..., Any],
    schedules: Mapping[str, Schedules],
    gradient: Callable[..., Any] | None = None,
    target: str | None = None,
) -> Kernel:
    """Pickles refer to this function by its name."""
    from vecdsl.jit.pickling import rebuilt

    return rebuilt(source, schedules, gradient, target)
