"""A kernel's Python function, and the algorithms that it has traced to."""

import functools
import inspect
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from vecdsl.errors import DefinitionError, located
from vecdsl.jit.arguments import Example, kind_of
from vecdsl.jit.constants import Constants, frozen, thawed
from vecdsl.lang.expr import Expr
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import Algorithm
from vecdsl.lang.tracing import inlined, trace
from vecdsl.lang.tracing.gradients import with_own_gradient
from vecdsl.lang.tracing.recorder import Snapshots, recorder
from vecdsl.lang.tracing.signature import known_sizes
from vecdsl.schedule import Schedule

# How many traces are kept, so that endless constants or pinned sizes take bounded memory.
KEPT = 256


class Definition:
    """Shared by a kernel and all that `with_schedule` and `on` derive from it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            self._signature = inspect.signature(function)
        except (TypeError, ValueError):
            message = f"a kernel is made from a Python function, not from {function!r:.60}."
            raise DefinitionError(located(message)) from None
        self.function = function
        self.gradient: Callable[..., Any] | None = None
        self.name: str = getattr(function, "__name__", "kernel")
        parameters = self._signature.parameters.values()
        keyword_only = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}
        if "out" in keyword_only:
            message = "`out=` is where a call writes its result. Give this parameter another name."
            raise DefinitionError(located(message))
        positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._arity = len(positional)
        self._defaults = tuple(p.default for p in positional if p.default is not p.empty)
        self._keyword_only = keyword_only
        self._required = {n for n, v in keyword_only.items() if v is inspect.Parameter.empty}
        self.snapshots: Snapshots = {}
        self.latest: Algorithm | None = None
        self._traces: Callable[[Constants, Hashable], deque[Algorithm]]
        self._traces = functools.lru_cache(KEPT)(lambda constants, kinds: deque(maxlen=KEPT))

    def bind(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Every positional argument and every constant of a call, with the defaults filled in."""
        # `Signature.bind` takes several times as long as a small kernel.
        given = len(self._defaults) - (self._arity - len(arguments))
        usual = self._required <= keywords.keys() <= self._keyword_only.keys()
        if usual and 0 <= given <= len(self._defaults):
            return arguments + self._defaults[given:], self._keyword_only | keywords
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as error:
            message = f"cannot call {self.name}{self._signature}: {error}."
            raise DefinitionError(located(message)) from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def call(self, arguments: Sequence[Any], constants: Mapping[str, Any]) -> Any:
        """A call with bound arguments, as part of the trace in progress."""
        if self.gradient is None or recorder().gradients is None:
            return inlined(self.function, arguments, constants)
        key = frozen(constants)
        return with_own_gradient(self.function, self.gradient, arguments, constants, key)

    def algorithm(
        self, examples: Sequence[Example], constants: Constants, *, differentiable: bool = False
    ) -> Algorithm:
        """What the function traces to for these arguments.

        An earlier trace serves if all its requirements hold. If one fails that does not pin, the
        new trace raises it, with a message about these sizes.
        """
        traces = self._traces(constants, (differentiable, self.gradient, *map(kind_of, examples)))
        for algorithm in tuple(traces):
            if _serves(algorithm, known_sizes(algorithm.parameters, examples)):
                return algorithm
        function = self.with_its_gradient if differentiable else self.function
        algorithm = trace(
            function, examples, thawed(constants), self.snapshots, differentiable=differentiable
        )
        traces.append(algorithm)
        self.latest = algorithm
        return algorithm

    @property
    def with_its_gradient(self) -> Callable[..., Any]:
        """The function to trace for an algorithm that may be differentiated."""
        if self.gradient is None:
            return self.function
        return functools.wraps(self.function, updated=())(
            lambda *given, **constants: self.call(given, constants)
        )

    def left_out(
        self, schedule: Schedule, examples: Sequence[Example], constants: Constants
    ) -> frozenset[str]:
        """The names that `schedule` may use although the algorithm has no such stages."""
        return frozenset()


def _serves(algorithm: Algorithm, sizes: Mapping[Expr, int]) -> bool:
    """Whether `sizes` keep every requirement that pins, and break no other."""
    for requirement in algorithm.requirements:
        holds = value_of(requirement.condition, sizes)
        if holds is False or (holds is None and requirement.pins):
            return False
    return True
