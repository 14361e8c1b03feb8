"""The forms that loop over a domain and give a scalar."""

import builtins
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from vecdsl.errors import DefinitionError, concise, located
from vecdsl.lang.build import cast
from vecdsl.lang.dtypes import widened
from vecdsl.lang.expr import FALSE, TRUE, ZERO, Expr, read
from vecdsl.lang.stages import Fold, Func
from vecdsl.lang.tracing.arithmetic import truth
from vecdsl.lang.tracing.bodies import (
    Body,
    as_indices,
    as_result,
    as_scalars,
    index_names,
    naming_of,
)
from vecdsl.lang.tracing.extents import Span, as_domain, as_integer
from vecdsl.lang.tracing.promotion import common_type, promote, strongest
from vecdsl.lang.tracing.recorder import Naming, recorder
from vecdsl.lang.tracing.reducing import ranges_over, reduction
from vecdsl.lang.tracing.value import Value, as_dtype, scalar

_TRIES_TO_SETTLE = 8


def range(start: object, stop: object = None) -> Span:
    """The integers from `start` up to `stop`, as a domain. Both may use indices and data."""
    if stop is None:
        return Span(ZERO, as_integer(start, "a bound"))
    return Span(as_integer(start, "a bound"), as_integer(stop, "a bound"))


def _naming(body: Body, name: str | None) -> tuple[Naming, str]:
    inside_a_stage = recorder().scope is not None
    return ("reduction", "") if name is None and inside_a_stage else naming_of(body, name)


def _form(kind: str, doc: str) -> Callable[..., Any]:
    @concise
    def form(
        domain: object, f: Body | None = None, *, name: str | None = None, dtype: Any = None
    ) -> Any:
        if not callable(f):
            other = f", and for two values vd.{kind}imum(a, b)" if kind in ("max", "min") else ""
            raise DefinitionError(
                located(
                    f"vd.{kind} takes a domain and then a function. "
                    f"For a whole tensor write x.{kind}(axis){other}."
                )
            )
        spans = as_domain(domain)
        returned = []

        def term(point: tuple[Expr, ...]) -> list[Value]:
            returned.append(f(*as_indices(point)))
            return as_scalars(returned[0])

        ranges = ranges_over(spans, index_names(f, len(spans)))
        wanted = None if dtype is None else as_dtype(dtype)
        results = reduction(kind, ranges, term, wanted, _naming(f, name))
        return as_result(results, isinstance(returned[0], tuple))

    form.__name__ = form.__qualname__ = kind
    form.__doc__ = f"{doc}\n\n`domain` is a size, a `vd.range`, or a tuple of those."
    return form


sum = _form("sum", "The sum of `f(*k)` over `domain`, in any order.")
prod = _form("prod", "The product of `f(*k)` over `domain`, in any order.")
mean = _form("mean", "The mean of `f(*k)` over `domain`, or NaN if that is empty.")
max = _form("max", "The greatest `f(*k)` over `domain`, or NaN if any is.")
min = _form("min", "The least `f(*k)` over `domain`, or NaN if any is.")
argmax = _form("argmax", "The first `k` of one range with the greatest `f(k)`, or -1 if empty.")
argmin = _form("argmin", "The first `k` of one range with the least `f(k)`, or -1 if empty.")
any = _form("any", "Whether `f(*k)` is true somewhere in `domain`.")
all = _form("all", "Whether `f(*k)` is true everywhere in `domain`.")


@concise
def fold(
    domain: object,
    init: object,
    f: Body,
    until: Body | None = None,
    *,
    name: str | None = None,
    dtype: Any = None,
) -> Any:
    """Run `state = f(state, *k)` over `domain` in order, from `init`, and give the last state.

    `until(state)` is tested before each step and leaves the loop. The state may be a tuple. Its
    type is the one at which the result of `f` settles, so `f` may be traced more than once.
    """
    trace, spans, is_tuple = recorder(), as_domain(domain), isinstance(init, tuple)
    ranges = ranges_over(spans, index_names(f, len(spans), skip=1))
    if until is not None and not callable(until):
        raise DefinitionError(located("`until` is a function of the state: lambda state: ..."))
    kinds = first = as_scalars(init, dtype)
    with trace.drafting(*_naming(f, name)) as draft:
        for _ in builtins.range(_TRIES_TO_SETTLE):
            trace.forget_after(draft)
            states = [_new_state(kind) for kind in kinds]
            current = as_result(states, is_tuple)
            steps = as_scalars(f(current, *as_indices([each.var for each in ranges])), dtype)
            kinds = _next_kinds(states, steps)
            if _signature(kinds) == _signature(states):
                break
        else:
            raise DefinitionError(located("the fold's state settles at no type. Give it a dtype."))
        done = FALSE if until is None else truth(as_scalars(until(current))[0])
        loop = Fold(ranges, TRUE, _as_states(first, states), _as_states(steps, states), done)
        draft.is_reduction, draft.states = True, tuple(state.expr for state in states)
        values = tuple(state.stored for state in states)
        draft.stage = Func(draft.key, (), values, loop, line=draft.line)
    results = [scalar(read(draft.key, (), s.dtype, n), s.strength) for n, s in enumerate(states)]
    return as_result(results, is_tuple)


def _new_state(kind: Value) -> Value:
    return replace(kind, content=recorder().new_state(widened(kind.dtype)))


def _signature(values: Sequence[Value]) -> list[object]:
    return [(value.dtype, value.strength) for value in values]


def _next_kinds(states: Sequence[Value], steps: Sequence[Value]) -> list[Value]:
    if len(steps) != len(states):
        raise DefinitionError(
            located(f"the fold's state has {len(states)} parts, but its body gives {len(steps)}.")
        )
    return [
        step
        if step.strength == "strong"
        else replace(step, dtype=common_type([state, step]), strength=strongest([state, step]))
        for state, step in zip(states, steps, strict=True)
    ]


def _as_states(values: Sequence[Value], states: Sequence[Value]) -> tuple[Expr, ...]:
    pairs = zip(values, states, strict=True)
    return tuple(cast(promote(value, state.dtype).expr, state.expr.dtype) for value, state in pairs)
