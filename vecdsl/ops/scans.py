"""Running sums and products, and a scan with any function."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.errors import located
from vecdsl.ops.axes import axis_of, replaced, require_shape, stretched
from vecdsl.ops.calling import Call, op, op_with
from vecdsl.ops.options import as_type, flag, refuse, require_numbers, several, widened


def _scanned(
    name: str,
    shape: Sequence[Any],
    dtype: Any,
    axis: int,
    reverse: bool,
    first: Callable[[Any], Any],
    later: Callable[[Any, Any, Any], Any],
) -> Any:
    """`first(point)` at the start of `axis`, then `later(state, previous point, point)`."""
    start, step = (shape[axis] - 1, -1) if flag("reverse", reverse) else (0, 1)

    @vd.recurrence(tuple(shape), dtype, over=axis, reverse=reverse, name=name)
    def states(own: Any, *i: Any) -> Any:
        previous = replaced(i, axis, i[axis] - step)
        is_first = i[axis] >= start if reverse else i[axis] <= start
        return vd.where(is_first, first(i), later(_at(own, previous), previous, i))

    return states


def _at(tensors: Any, point: Any) -> Any:
    return tuple(x[point] for x in tensors) if isinstance(tensors, tuple) else tensors[point]


def _running(
    name: str, combine: Any, identity: int, x: Tensor, axis: int, exclusive: bool, reverse: bool
) -> Tensor:
    wide, exclusive = widened(x), flag("exclusive", exclusive)
    first = lambda i: identity if exclusive else wide[i]
    later = lambda state, previous, i: combine(state, wide[previous if exclusive else i])
    totals = _scanned(name, x.shape, wide.dtype, axis_of(axis, x.ndim), reverse, first, later)
    return as_type(totals, x.dtype)


@op
def cumsum(x: Tensor, *, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The sums along `axis` up to each element, which is left out if `exclusive`."""
    require_numbers(x=x)
    return _running("cumsum", operator.add, 0, x, axis, exclusive, reverse)


@op
def cumprod(x: Tensor, *, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """The products along `axis` up to each element, which is left out if `exclusive`."""
    return _running("cumprod", operator.mul, 1, x, axis, exclusive, reverse)


def _as_structure(given: Any) -> Any:
    """A list of numbers is one array, but a list that holds tensors is as good as a tuple."""
    holds_tensors = isinstance(given, list) and any(
        hasattr(each, "shape") and not isinstance(each, np.generic) for each in given
    )
    return tuple(given) if holds_tensors else given


def _flattened(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call:
    """Put the tensors of `elems` and `initializer` in a row, and their counts in `tuples`."""
    if "tuples" in keywords:
        return arguments, keywords
    names = ["elems", "initializer"] if "fn" in keywords else ["fn", "elems", "initializer"]
    given = dict(zip(names, arguments, strict=False))
    if len(arguments) > len(names) or given.keys() & keywords.keys():
        message = "scan takes `fn`, `elems` and `initializer` once each, and the rest by name."
        raise vd.DefinitionError(located(message))
    given |= keywords
    parts = [_as_structure(given.pop(name, None)) for name in ("elems", "initializer")]
    tuples = tuple(len(part) if isinstance(part, tuple) else None for part in parts)
    return (*several(parts[0]), *several(parts[1])), given | {"tuples": tuples}


@op_with(rewrite=_flattened)
def scan(
    *tensors: Any,
    fn: Callable[[Any, Any], Any],
    axis: int = 0,
    reverse: bool = False,
    tuples: tuple[int | None, int | None] = (None, None),
) -> Any:
    """`scan(fn, elems, initializer=None)`: each state of `state = fn(state, element)` along `axis`.

    `fn` works on scalars, at each place in the other axes. `elems` and the state may be tuples.
    Without an `initializer`, the first state is the first element. The state's type widens until
    it holds the results of `fn`.
    """
    if not callable(fn):
        refuse("fn", "a function of a state and an element", fn)
    count = 1 if tuples[0] is None else tuples[0]
    sequences, starts = tensors[:count], [x for x in tensors[count:] if x is not None]
    if not sequences or any(x is None for x in sequences):
        refuse("elems", "a tensor or a tuple of tensors", sequences)
    shape, axis = sequences[0].shape, axis_of(axis, sequences[0].ndim)
    for each in sequences[1:]:
        require_shape("elems", each, shape, "one shape")
    elems = sequences[0] if tuples[0] is None else sequences
    if starts:
        like = sequences * len(starts) if len(starts) != count else sequences
        states = tuple(_start(x, each, axis) for x, each in zip(starts, like, strict=False))
        state = states[0] if tuples[1] is None else states
        state = _settled(fn, state, elems)
        first = lambda i: _stepped(fn, _at(state, replaced(i, axis)), _at(elems, i))
    else:
        state = _settled(fn, elems, elems)
        first = lambda i: _at(state, i)
    dtype = tuple(x.dtype for x in state) if isinstance(state, tuple) else state.dtype
    later = lambda state, _, i: _stepped(fn, state, _at(elems, i))
    return _scanned("scan", shape, dtype, axis, reverse, first, later)


def _start(given: Tensor, elems: Tensor, axis: int) -> Tensor:
    """A Python number takes the type of the elements, and an array keeps its own."""
    if not given.ndim and (given * vd.asarray(0, "float16")).dtype.itemsize < given.dtype.itemsize:
        given = given.astype((given * elems[(0,) * elems.ndim]).dtype)
    message = "`initializer` must broadcast to the shape of `elems` without `axis`."
    return stretched(given, replaced(elems.shape, axis), message)


def _settled(fn: Callable[[Any, Any], Any], state: Any, elems: Any) -> Any:
    """`state` in the types that a step leaves as they are. Promotion only widens, so this ends."""
    element = _at(elems, (0,) * several(elems)[0].ndim)
    while True:
        old = _at(state, (0,) * several(state)[0].ndim)
        joined = several(vd.where(True, old, _stepped(fn, old, element)))
        pairs = list(zip(several(state), joined, strict=True))
        if all(x.dtype == wide.dtype for x, wide in pairs):
            return state
        parts = tuple(as_type(x, wide.dtype) for x, wide in pairs)
        state = parts if isinstance(state, tuple) else parts[0]


def _stepped(fn: Callable[[Any, Any], Any], state: Any, element: Any) -> Any:
    new = fn(state, element)
    new = tuple(new) if isinstance(new, list) else new
    if isinstance(new, tuple) != isinstance(state, tuple) or len(several(new)) != len(
        several(state)
    ):
        refuse("fn", "a function whose result has as many parts as its state", new)
    return new
