"""`vjp` and `grad`: a kernel's gradient as a kernel."""

import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from vecdsl import autodiff
from vecdsl.errors import DefinitionError, Error, concise, located
from vecdsl.jit.arguments import Example
from vecdsl.jit.constants import Constants
from vecdsl.jit.definition import Definition
from vecdsl.jit.kernel import Kernel, Schedules
from vecdsl.lang.build import substitute
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.embedding import sizes_given
from vecdsl.lang.runnable import without_rules
from vecdsl.lang.stages import Algorithm, ArrayParameter, Func
from vecdsl.lang.tracing.gradients import shaped_like
from vecdsl.lang.tracing.nesting import as_input, spliced, traced_apart
from vecdsl.lang.tracing.recorder import Gradients, recorder
from vecdsl.lang.tracing.tensor import Tensor
from vecdsl.lang.tracing.value import Value, as_value
from vecdsl.schedule import Schedule
from vecdsl.schedule.operands import stage_names
from vecdsl.schedule.overlaps import owner_of
from vecdsl.schedule.schedule import without

Positions: TypeAlias = int | tuple[int, ...] | None


@concise
def vjp(kernel: Kernel, wrt: int | Sequence[int] | None = None) -> Kernel:
    """The kernel that takes the inputs, and then one cotangent for each float output.

    It returns the gradient of the input at the position `wrt`, or a tuple for a tuple of positions.
    By default that is a tuple for all the inputs that are float arrays.
    """
    return _derived(kernel, wrt, takes_cotangents=True)


@concise
def grad(kernel: Kernel, wrt: int | Sequence[int] | None = 0) -> Kernel:
    """As `vjp`, for a kernel whose one float output is a scalar. It takes no cotangent."""
    return _derived(kernel, wrt, takes_cotangents=False)


def fitted(schedule: Schedule, algorithm: Algorithm, full: Callable[[], Algorithm]) -> Schedule:
    """`schedule`, which is for the gradient `full`, for the part of it that is `algorithm`."""
    return without(schedule, _left_out(schedule, algorithm, full))


def _left_out(
    schedule: Schedule, algorithm: Algorithm, full: Callable[[], Algorithm]
) -> frozenset[str]:
    if not schedule.mentioned:
        return frozenset()
    whole, part = (stage_names(a) | {p.name for p in a.parameters} for a in (full(), algorithm))
    gone = whole - part
    return frozenset({*gone, *[e for e in schedule.mentioned if owner_of(e, whole) in gone]})


def _derived(kernel: Kernel, wrt: Any, takes_cotangents: bool) -> Kernel:
    if not isinstance(kernel, Kernel):
        message = f"expected a kernel, not {kernel!r:.60}. Decorate it with @vd.kernel."
        raise DefinitionError(located(message))
    try:
        if wrt is not None:
            is_several = isinstance(wrt, tuple | list)
            wrt = tuple(map(operator.index, wrt)) if is_several else operator.index(wrt)
    except TypeError:
        message = f"`wrt` is an argument's position or a tuple of positions, not {wrt!r:.60}."
        raise DefinitionError(located(message)) from None
    schedules = {
        target: Schedules(pair.gradient or Schedule(target))
        for target, pair in kernel._schedules.items()
    }
    return Kernel(_Gradient(_Derivative(kernel, wrt, takes_cotangents)), schedules, kernel._target)


class _Gradient(Definition):
    """A schedule written for the gradients of all inputs serves for any of them."""

    def __init__(self, derivative: "_Derivative") -> None:
        super().__init__(derivative)
        kernel, takes_cotangents = derivative.kernel, derivative.takes_cotangents
        self.snapshots, self._full = kernel._definition.snapshots, self
        if derivative.wrt is not None:
            self._full = _Gradient(_Derivative(kernel, None, takes_cotangents))

    def left_out(
        self, schedule: Schedule, examples: Sequence[Example], constants: Constants
    ) -> frozenset[str]:
        own = self.algorithm(examples, constants)
        return _left_out(schedule, own, lambda: self._full.algorithm(examples, constants))


class _Derivative:
    """The function that a gradient's kernel traces."""

    def __init__(self, kernel: Kernel, wrt: Positions, takes_cotangents: bool) -> None:
        self.kernel, self.wrt, self.takes_cotangents = kernel, wrt, takes_cotangents
        self._forward = kernel._definition
        self.__name__ = self.__qualname__ = f"d_{self._forward.name}"
        self.__signature__ = signature = inspect.signature(self._forward.function)
        own = list(signature.parameters.values())
        required = [p for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
        stars = [p for p in own if p.kind == p.VAR_POSITIONAL]
        constants = [p for p in own if p.kind > p.VAR_POSITIONAL]
        self._least, self._most = len(required), None if stars else len(own) - len(constants)
        if takes_cotangents:
            name = "cotangent" if self._least == self._most else "argument"
            name += "_" * any(name == p.name for p in own)
            rest = stars or [inspect.Parameter(name, inspect.Parameter.VAR_POSITIONAL)]
            self.__signature__ = inspect.Signature([*required, *rest, *constants])

    def __call__(self, *arguments: Any, **constants: Any) -> Tensor | tuple[Tensor, ...]:
        outer = recorder().gradients
        gradients = outer or Gradients()
        values = [None if each is None else as_value(each) for each in arguments]
        forward, inputs, cotangents = self._forward_call(values, constants, gradients)
        if any(
            s.rule and not gradients.table[s.rule.gradient]
            for s in forward.stages
            if isinstance(s, Func)
        ):
            message = "a kernel's own gradient cannot be its vjp. Differentiate a plain copy of it."
            raise DefinitionError(located(message))
        # An entry that is still being traced is not used, and only keeps the others in place.
        table = tuple(each or forward for each in gradients.table)
        wanted = self._positions(forward)
        positions = list(dict.fromkeys(wanted))
        backward = autodiff.vjp(replace(forward, gradients=table), positions)
        backward = backward if outer else without_rules(backward)
        found = spliced(backward, [*inputs, *self._conformed(cotangents, forward, inputs)])
        results = tuple(Tensor(found[positions.index(at)]) for at in wanted)
        return results[0] if isinstance(self.wrt, int) else results

    def __reduce__(self) -> tuple[Any, ...]:
        return vjp if self.takes_cotangents else grad, (self.kernel, self.wrt)

    def _forward_call(
        self, values: Sequence[Value | None], constants: Mapping[str, Any], gradients: Gradients
    ) -> tuple[Algorithm, list[Value | None], Sequence[Value | None]]:
        """The kernel's algorithm, its inputs, and the cotangents.

        Where it has optional inputs, only its trace tells how many of `values` are cotangents.
        """
        most = len(values) - self.takes_cotangents
        most = most if self._most is None else min(most, self._most)
        counts = range(most, self._least - 1, -1) if self.takes_cotangents else [len(values)]
        errors: list[Exception] = []
        for count in counts or [len(values)]:
            known = len(gradients.table)
            try:
                given, keywords = self._forward.bind(tuple(values[:count]), dict(constants))
                inputs = [None if each is None else as_value(each) for each in given]
                forward = traced_apart(self._forward.with_its_gradient, inputs, keywords, gradients)
                self._check_outputs(forward, len(values) - count)
                return forward, inputs, values[count:]
            except (Error, TypeError, ValueError, IndexError) as error:
                errors.append(error)
                del gradients.table[known:]
                gradients.positions = {k: at for k, at in gradients.positions.items() if at < known}
        raise errors[0]

    def _check_outputs(self, forward: Algorithm, cotangents: int) -> None:
        floats, name = autodiff.float_outputs(forward), forward.name
        ranks = [len(forward.by_name[forward.outputs[at].stage].axes) for at in floats]
        if not floats:
            message = f"{name} has no float output, so it has no gradient."
        elif self.takes_cotangents and cotangents != len(floats):
            message = (
                f"the vjp of {name} takes its inputs and then {len(floats)} cotangent"
                f"{'s' * (len(floats) > 1)}, one for each float output, but got {cotangents}."
            )
        elif not self.takes_cotangents and ranks != [0]:
            message = (
                f"vd.grad needs one scalar float output, but those of {name} have the ranks "
                f"{ranks}. Sum them, or use vd.vjp."
            )
        else:
            return
        raise DefinitionError(located(message))

    def _positions(self, forward: Algorithm) -> list[int]:
        parameters = forward.parameters
        types = [getattr(getattr(each, "value", each), "dtype", None) for each in parameters]
        floats = [at for at, dtype in enumerate(types) if dtype is not None and is_float(dtype)]
        if self.wrt is None:
            wanted = [at for at in floats if isinstance(parameters[at], ArrayParameter)]
        else:
            asked = (self.wrt,) if isinstance(self.wrt, int) else self.wrt
            wanted = [at + len(parameters) * (at < 0) for at in asked]
        if not wanted or not set(wanted) <= set(floats):
            choices = ", ".join(f"{at} ({parameters[at].name})" for at in floats) or "none"
            message = f"cannot differentiate {forward.name} with wrt={self.wrt}."
            raise DefinitionError(located(f"{message} Its float inputs: {choices}."))
        return wanted

    def _conformed(
        self, cotangents: Sequence[Value | None], forward: Algorithm, inputs: Sequence[Value | None]
    ) -> list[Value]:
        sizes, found = sizes_given(forward.parameters, list(map(as_input, inputs))), []
        for at, given in zip(
            autodiff.float_outputs(forward), cotangents or [as_value(1.0)], strict=True
        ):
            if given is None:
                raise DefinitionError(located("a cotangent cannot be None. Pass zeros."))
            output = forward.outputs[at]
            stage = forward.by_name[output.stage]
            shape = substitute([axis.extent for axis in stage.axes if axis.extent], sizes)
            dtype = stage.dtypes[output.component]
            found.append(shaped_like(given, shape, dtype, "a cotangent", f"output {at}"))
        return found
