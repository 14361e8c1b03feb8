"""What a trace has recorded so far.

Until `finish` runs, stages and variables have names that are unique in the process, and a stage
defined inside another one uses the outer variables freely instead of having axes for them.
"""

import hashlib
import itertools
import weakref
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from vecdsl.errors import DefinitionError, Error, ShapeError, located, user_line
from vecdsl.lang.build import all_of, equal, negation
from vecdsl.lang.dtypes import BOOL, INT64, DType, Number, is_float
from vecdsl.lang.expr import TRUE, Expr, const, var, walk
from vecdsl.lang.sizes import value_of
from vecdsl.lang.stages import Algorithm, Requirement, Stage
from vecdsl.lang.tracing.widening import Widening

Array: TypeAlias = np.ndarray[Any, Any]
Snapshots: TypeAlias = dict[tuple[int, int], tuple["weakref.ref[Array]", Array]]
Naming: TypeAlias = Literal["given", "lambda", "reduction", "anonymous"]

_IN_STAGE = "\n  In the stage "
_serial = itertools.count()
_active: ContextVar["Recorder | None"] = ContextVar("recorder", default=None)


def unique(stem: str) -> str:
    return f"{stem}#{next(_serial)}"


def stem_of(name: str) -> str:
    return name.rpartition("#")[0]


def serial_of(name: str) -> int:
    return int(name.rpartition("#")[2])


@dataclass
class Draft:
    """A stage being traced, or traced already, inside the draft `parent`."""

    key: str
    naming: Naming
    name: str
    parent: "Draft | None"
    line: str
    is_reduction: bool = False
    states: tuple[Expr, ...] = ()
    """The variables that stand for the state, if this is a fold."""
    stage: Stage | None = None


@dataclass
class Gradients:
    """The kernels' own gradients that a trace has met. One that is still being traced is None."""

    positions: dict[Hashable, int] = field(default_factory=dict)
    table: list[Algorithm | None] = field(default_factory=list)


@dataclass
class Recorder:
    """`sizes` holds the value of each size that is known. `snapshots` outlives the trace.

    `gradients` is None unless the algorithm may be differentiated.
    """

    sizes: Mapping[Expr, int]
    snapshots: Snapshots
    gradients: Gradients | None = None
    drafts: dict[str, Draft] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    requirements: list[Requirement] = field(default_factory=list)
    states: set[Expr] = field(default_factory=set)
    """The variables that stand for a fold's state, which is data."""
    scope: Draft | None = None
    contents: dict[int, dict[Hashable, int]] = field(default_factory=dict)
    """What each array has held during this trace, numbered: the kernel's body may change it."""
    widening: Widening = field(default_factory=Widening)

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    @contextmanager
    def drafting(self, naming: Naming, name: str = "") -> Iterator[Draft]:
        """Open a stage. Its name is reserved now, so names follow the order of the source."""
        draft = Draft(unique("stage"), naming, name, self.scope, user_line())
        self.drafts[draft.key] = draft
        outer, self.scope = self.scope, draft
        try:
            yield draft
        except Error as error:
            if naming == "given" and _IN_STAGE not in str(error):
                error.args = (f"{error}{_IN_STAGE}{name!r}.",)
            raise
        finally:
            self.scope = outer

    def forget_after(self, draft: Draft) -> None:
        while next(reversed(self.drafts)) != draft.key:
            self.drafts.popitem()

    def new_state(self, dtype: DType) -> Expr:
        self.states.add(made := var(unique("state"), dtype))
        return made

    def constant(self, original: object, clean: Array) -> str:
        """The name of a copy of `clean`, which is taken once however often `original` is traced."""
        seen = self.contents.setdefault(id(original), {})
        content = clean.dtype, clean.shape, hashlib.sha256(clean.tobytes()).digest()
        snapshots, key = self.snapshots, (id(original), seen.setdefault(content, len(seen)))
        held = snapshots.get(key)
        if held is None or held[0]() is not original:
            copy = np.array(clean, order="C")
            copy.flags.writeable = False
            if isinstance(original, np.ndarray):
                snapshots[key] = weakref.ref(original, lambda _: snapshots.pop(key, None)), copy
        else:
            copy = held[1]
        name = f"constant#{id(copy)}"
        self.constants[name] = copy
        return name

    def require(self, condition: Expr, message: str, *, pins: bool = False) -> None:
        if self.known(condition) is False:
            raise ShapeError(located(message))
        if condition is not TRUE:
            self.requirements.append(Requirement(condition, message, pins, user_line()))

    def known(self, expr: Expr) -> Number | None:
        return value_of(expr, self.sizes)

    def pin(self, expr: Expr) -> Number:
        """The value of a size, to which the algorithm is tied from now on."""
        value = self.known(expr)
        if value is None:
            raise DefinitionError(
                located(
                    "Python needs the value of a size that is known only at run time. "
                    "Use vd.where, vd.sum or vd.fold, or give that size in the vd.Spec."
                )
            )
        parts = walk([expr])
        if any(is_float(part.dtype) for part in parts):
            held = all_of(equal(e, const(self.sizes[e])) for e in parts if e in self.sizes)
        elif expr.dtype == BOOL:
            held = expr if value else negation(expr)
        else:
            held = equal(expr, const(value, expr.dtype))
        self.require(held, f"the kernel was traced for sizes that give {value} here", pins=True)
        return value

    def describe(self, shape: tuple[Expr | None, ...]) -> str:
        known = [None if extent is None else self.known(extent) for extent in shape]
        return str(tuple(known))


def new_index(name: str) -> Expr:
    return var(unique(name), INT64)


def active_recorder() -> Recorder | None:
    return _active.get()


def is_tracing() -> bool:
    return _active.get() is not None


def recorder() -> Recorder:
    found = _active.get()
    if found is None:
        raise DefinitionError(
            located(
                "this works only while a kernel is traced. Decorate the function with @vd.kernel."
            )
        )
    return found
