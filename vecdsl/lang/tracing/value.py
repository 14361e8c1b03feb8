"""A tensor's contents while tracing, without the operators that users see."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from vecdsl.errors import DefinitionError, ShapeError, located
from vecdsl.lang.build import cast
from vecdsl.lang.dtypes import BOOL, BY_NAME, FLOAT64, INT64, UINT64, DType, widened
from vecdsl.lang.expr import Expr, const, read
from vecdsl.lang.stages import Axis, Func
from vecdsl.lang.tracing.recorder import Draft, Recorder, active_recorder, new_index, recorder
from vecdsl.lang.verify import MOST_AXES

Strength: TypeAlias = Literal["strong", "index", "weak"]
Shape: TypeAlias = tuple[Expr | None, ...]
Element: TypeAlias = Callable[[tuple[Expr, ...]], "Value"]


@dataclass(frozen=True)
class Value:
    """A scalar, whose `content` is its expression, or a tensor, whose `content` is what to read.

    A scalar's expression has the widened type. An extent of None means every integer.
    """

    shape: Shape
    dtype: DType
    strength: Strength
    content: Expr | tuple[str, int]

    @property
    def expr(self) -> Expr:
        if not isinstance(self.content, Expr):
            raise DefinitionError(
                located(
                    f"expected a scalar, but this tensor has {len(self.shape)} more "
                    "axes. Give it an index for each."
                )
            )
        return self.content

    @property
    def stored(self) -> Expr:
        """The scalar's expression in its own type."""
        return cast(self.expr, self.dtype)

    @property
    def extents(self) -> tuple[Expr, ...]:
        extents = tuple(extent for extent in self.shape if extent is not None)
        if len(extents) < len(self.shape):
            raise DefinitionError(
                located("this tensor has no shape. Give vd.func one, or slice it: f[0:n].")
            )
        return extents

    def at(self, indices: Sequence[Expr]) -> "Value":
        if isinstance(self.content, Expr):
            return self
        name, component = self.content
        return scalar(read(name, indices, self.dtype, component), self.strength)


class Wrapper:
    """The base of `Tensor`, by which the modules beneath it know one."""

    __slots__ = ("_held", "_trace")

    def __init__(self, value: Value) -> None:
        self._held, self._trace = value, active_recorder()
        is_wide = value.dtype == FLOAT64 and value.strength == "strong"
        if is_wide and self._trace and not _is_constant(value, self._trace):
            self._trace.widening.note()

    @property
    def _value(self) -> Value:
        # Parameters and sizes go by name, so in another trace they would silently be others.
        if self._trace is not active_recorder():
            raise DefinitionError(
                located(
                    "this tensor belongs to another trace, or to one that has ended. "
                    "Return it from its kernel, or pass it as an argument."
                )
            )
        return self._held


def _is_constant(value: Value, trace: Recorder) -> bool:
    """Whether `value` is a closed-over array or a number, or an element of one."""
    content = value.content
    if isinstance(content, Expr):
        return content.op == "const" or (
            content.op == "read" and content.attr[0] in trace.constants
        )
    return content[0] in trace.constants


def scalar(expr: Expr, strength: Strength = "strong") -> Value:
    return Value((), expr.dtype, strength, cast(expr, widened(expr.dtype)))


def tensor(
    name: str, component: int, shape: Shape, dtype: DType, strength: Strength = "strong"
) -> Value:
    check_rank(len(shape))
    value = Value(shape, dtype, strength, (name, component))
    return value if shape else value.at(())


def check_rank(rank: int) -> None:
    if rank > MOST_AXES:
        cause = f"a tensor has at most {MOST_AXES} axes, not {rank}"
        way_out = "Merge some axes. If an array stands for a shape, pass its .shape."
        raise DefinitionError(located(f"{cause}. {way_out}"))


def as_dtype(dtype: Any) -> DType:
    """A type that the user has named."""
    found = _known_dtype(dtype)
    if found == FLOAT64 and (trace := active_recorder()):
        trace.widening.is_asked_for = True
    return found


def _known_dtype(dtype: Any) -> DType:
    try:
        # NumPy knows the name bfloat16 only once ml_dtypes has been imported.
        is_name = isinstance(dtype, str) and dtype in BY_NAME
        return BY_NAME[dtype if is_name else np.dtype(dtype).name]
    except (KeyError, TypeError):
        raise DefinitionError(
            located(f"vecdsl has no type {dtype}. Its types: {', '.join(BY_NAME)}.")
        ) from None


def as_value(thing: object) -> Value:
    """A tensor, a number, or an array that becomes a constant."""
    if isinstance(thing, Value):
        return thing
    if isinstance(thing, Wrapper):
        return thing._value
    if isinstance(thing, np.generic):
        return scalar(const(thing.item(), _known_dtype(thing.dtype)))
    if isinstance(thing, bool | float):
        return scalar(const(thing, BOOL if isinstance(thing, bool) else FLOAT64), "weak")
    if isinstance(thing, int):
        if not -(2**63) <= thing < 2**64:
            raise DefinitionError(located(f"{thing} does not fit in 64 bits. Write it as a float."))
        return scalar(const(thing, INT64 if thing < 2**63 else UINT64), "weak")
    if not isinstance(thing, list | tuple) and not hasattr(thing, "__array__"):
        raise DefinitionError(
            located(f"expected a tensor or a number, but got {type(thing).__name__}.")
        )
    try:
        array = np.asarray(thing)
    except ValueError as error:
        raise ShapeError(located(f"this is not a rectangular array: {error}")) from None
    dtype = _known_dtype(array.dtype)
    name = recorder().constant(thing, array.astype(dtype, copy=False))
    return tensor(name, 0, tuple(const(extent) for extent in array.shape), dtype)


def results_of(draft: Draft, shape: Shape, elements: Sequence[Value]) -> tuple[Value, ...]:
    """The tensors of a func with these elements. One with a shape has no weak results."""
    shapeless = None in shape
    return tuple(
        tensor(draft.key, n, shape, element.dtype, element.strength if shapeless else "strong")
        for n, element in enumerate(elements)
    )


def generate_stage(shape: Shape, element: Element, name: str | None) -> tuple[Draft, Value]:
    with recorder().drafting("anonymous" if name is None else "given", name or "") as draft:
        point = tuple(new_index(f"i{axis}") for axis in range(len(shape)))
        value = element(point)
        axes = tuple(map(Axis, point, shape))
        draft.stage = Func(draft.key, axes, (value.stored,), line=draft.line)
    return draft, results_of(draft, shape, [value])[0]


def generate(shape: Shape, element: Element, name: str | None = None) -> Value:
    """The whole-tensor expression with this element at each point."""
    return element(()) if not shape and name is None else generate_stage(shape, element, name)[1]


def source_of(value: Value) -> tuple[str, int] | None:
    """The name and component that `value` is the whole of, if there is one."""
    if not isinstance(value.content, Expr):
        return value.content
    stored = value.stored
    return stored.attr if stored.op == "read" and not stored.args else None


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise DefinitionError(located(f"a name is a string that is not empty, not {name!r}."))
    return name


def named(value: Value, name: str) -> Value:
    """`value` as the stage `name`: its own stage if that has no name yet, or else a copy."""
    source = source_of(value)
    draft = None if source is None else recorder().drafts.get(source[0])
    if draft is None or draft.naming not in ("anonymous", "reduction"):
        return generate(value.shape, value.at, checked_name(name))
    draft.naming, draft.name = "given", checked_name(name)
    return value
