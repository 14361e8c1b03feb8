"""Which variant of an algorithm serves a call, so that any stream of calls compiles little."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from vecdsl.jit.arguments import Example
from vecdsl.jit.records import store
from vecdsl.jit.records.record import Shapes
from vecdsl.jit.records.using import tuned_shapes
from vecdsl.jit.shortcuts import Shortcuts
from vecdsl.lang.build import substitute
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import Expr, node, walk
from vecdsl.lang.stages import Algorithm, ArrayParameter, ScalarParameter, expressions, transformed
from vecdsl.lang.tracing.signature import Spec, known_sizes
from vecdsl.lower.llvm.abi import Status
from vecdsl.lower.variant import DENSE, Layout, Variant
from vecdsl.runtime import native
from vecdsl.runtime.arrays import layout_of
from vecdsl.runtime.entry import Entry
from vecdsl.runtime.views import View

MOST_SIZE_STEPS = 4
MOST_LAYOUTS = 4
# A call is large if one argument has more elements. Smaller ones before it were only trials.
_MOST_SMALL_ELEMENTS = 1 << 16
_KEPT_EXECUTABLES = 32

# Code takes an int as a run-time size only if it is nearer to 0 than this.
_INT_LIMIT = 2**31

Layouts: TypeAlias = tuple[Layout, ...]
"""One for each parameter, and then one for each output."""

T = TypeVar("T")


@dataclass(frozen=True)
class Specialization:
    """The extents that have never varied, and the layouts that have code of their own.

    Each call can only lead to a more general one, and only a bounded number of times. But the first
    that is `large` takes a step for code of its own, which is often several times as fast. If no
    code would have served it, later calls are compared with it and not with the earlier ones.
    """

    extents: Mapping[Expr, int] = field(default_factory=dict)
    size_steps: int = 0
    layouts: frozenset[Layouts] = frozenset()
    large: Mapping[Expr, int] | None = None

    @property
    def awaits_large(self) -> bool:
        """The last step is kept for code that serves all sizes."""
        return self.large is None and self.size_steps < MOST_SIZE_STEPS - 1

    def covering(
        self, extents: Mapping[Expr, int], layouts: Layouts, is_large: bool = False
    ) -> "Specialization":
        """What to compile for once a call with these extents and layouts has been seen."""
        result, is_served = self, self.extents.items() <= extents.items()
        if is_large and self.awaits_large:
            usual = self.extents if is_served and self.size_steps else extents
            result = replace(self, extents=usual, size_steps=self.size_steps + 1, large=extents)
        elif not self.size_steps:
            result = replace(self, extents=extents, size_steps=1)
        elif extents != self.large and not is_served:
            steps = self.size_steps + 1
            kept = {size: n for size, n in self.extents.items() if extents[size] == n}
            result = replace(
                self, extents=kept if steps < MOST_SIZE_STEPS else {}, size_steps=steps
            )
        if not (_is_dense(layouts) or layouts in self.layouts or len(self.layouts) == MOST_LAYOUTS):
            result = replace(result, layouts=self.layouts | {layouts})
        return result

    def fixing(self, extents: Mapping[Expr, int]) -> Mapping[Expr, int]:
        """Those of a call's extents that its code takes for granted."""
        return extents if extents == self.large else self.extents

    def serving(self, layouts: Layouts) -> Layouts:
        """The layouts of the code for arrays with these."""
        if _is_dense(layouts) or layouts in self.layouts:
            return layouts
        return (Layout(),) * len(layouts)


class Executables(Generic[T]):
    """What `make` gives for each variant of `algorithm` that calls need.

    The extents of the first examples or arguments are fixed, until they are seen to vary. Those
    that have been tuned always get code of their own, as do those of the first large call.
    """

    def __init__(self, algorithm: Algorithm, make: Callable[[Variant], T]) -> None:
        self._algorithm, self._specialization = algorithm, Specialization()
        self._tuned = functools.lru_cache(1)(lambda changes: tuned_shapes(algorithm))
        self._made = functools.lru_cache(_KEPT_EXECUTABLES)(
            lambda algorithm, sizes, layouts, changes: make(
                variant_of(algorithm, dict(sizes), layouts)
            )
        )

    def __call__(self, examples: Sequence[Example], layouts: Layouts) -> T:
        """The code for such arguments, compiled now if there is none."""
        extents, changes = extents_of(self._algorithm, examples), store.changes()
        if (tuned := self._tuned(changes)) and _shapes(examples) in tuned:
            chosen = Specialization(extents, layouts=frozenset([layouts]))
        else:
            chosen, changes = self._covering(extents, layouts, _is_large(examples)), -1
        algorithm, fixed = with_large_ints(self._algorithm, examples)
        sizes = frozenset({**chosen.fixing(extents), **fixed}.items())
        return self._made(algorithm, sizes, chosen.serving(layouts), changes)

    def most_elements(self, examples: Sequence[Example]) -> int | None:
        """The limit on the shortcut for such a call, which must not hide the first large one."""
        is_trial = self._specialization.awaits_large and not _is_large(examples)
        return _MOST_SMALL_ELEMENTS if is_trial else None

    def add_shortcut(
        self, shortcuts: Shortcuts, entry: Entry, examples: Sequence[Example], layouts: Layouts
    ) -> None:
        """Code for run-time sizes must leave alone the shapes that have their own."""
        tuned, chosen = self._tuned(store.changes()), self._specialization
        is_large = extents_of(self._algorithm, examples) == chosen.large
        own = _shapes(examples) if is_large or (tuned and _shapes(examples) in tuned) else None
        if tuned and own is None and chosen.size_steps > 1:
            entry = functools.partial(_unless_among, tuned, entry)
        shortcuts.add((self, layouts, own), entry, leads=is_large)

    def _covering(
        self, extents: Mapping[Expr, int], layouts: Layouts, is_large: bool
    ) -> Specialization:
        chosen = self._specialization
        if chosen.covering(extents, layouts, is_large) is not chosen:
            with native.LOCK:
                chosen = self._specialization.covering(extents, layouts, is_large)
                self._specialization = chosen
        return chosen


def _unless_among(tuned: Set[Shapes], entry: Entry, arguments: tuple[Any, ...], out: Any) -> Any:
    return int(Status.MISMATCH) if _shapes(arguments) in tuned else entry(arguments, out)


def _shapes(values: Sequence[Any]) -> Shapes:
    return tuple([tuple(each.shape) if hasattr(each, "shape") else None for each in values])


def _is_large(examples: Sequence[Example]) -> bool:
    """A `Spec` is no trial either: the sizes that it leaves open stay open."""
    return any(
        isinstance(each, Spec) or math.prod(getattr(each, "shape", ())) > _MOST_SMALL_ELEMENTS
        for each in examples
    )


def _is_dense(layouts: Layouts) -> bool:
    return all(layout.dense for layout in layouts)


def layouts_of(
    algorithm: Algorithm, examples: Sequence[Example], outputs: Sequence[Example] | None = None
) -> Layouts:
    """A `Spec` is dense, and so is an output that is not given."""
    given = (*examples, *outputs) if outputs else (*examples, *[None] * len(algorithm.outputs))
    return tuple(map(_layout, given))


def _layout(example: Example) -> Layout:
    if isinstance(example, np.ndarray):
        return layout_of(example)
    return example.layout if isinstance(example, View) else DENSE


def extents_of(algorithm: Algorithm, examples: Sequence[Example]) -> dict[Expr, int]:
    """The sizes that the arrays among `examples` give."""
    sizes = known_sizes(algorithm.parameters, examples)
    for parameter in algorithm.parameters:
        if isinstance(parameter, ScalarParameter):
            sizes.pop(parameter.value, None)
    return sizes


def with_large_ints(
    algorithm: Algorithm, examples: Sequence[Example]
) -> tuple[Algorithm, dict[Expr, int]]:
    """The algorithm for ints too large to be run-time sizes, and those that its code must fix.

    One that sizes no loop, such as a seed, becomes a scalar, so another value compiles nothing.
    """
    large = {
        parameter.value: value
        for parameter, value in zip(algorithm.parameters, examples, strict=True)
        if isinstance(parameter, ScalarParameter)
        and type(value) is int
        and abs(value) >= _INT_LIMIT
    }
    if not large:
        return algorithm, {}
    loops = tuple((stage.axes, stage.ranges) for stage in algorithm.stages)
    sizing = set(walk(expressions(loops)))
    scalars = {size: node("scalar", (), INT64, size.attr) for size in large if size not in sizing}
    fixed = {size: value for size, value in large.items() if size in sizing}
    return transformed(algorithm, lambda roots: substitute(roots, scalars)), fixed


def exact_variant(algorithm: Algorithm, examples: Sequence[Example]) -> Variant:
    """The variant for just these shapes and strides."""
    sizes = extents_of(algorithm, examples)
    algorithm, fixed = with_large_ints(algorithm, examples)
    return variant_of(algorithm, sizes | fixed, layouts_of(algorithm, examples))


def variant_of(algorithm: Algorithm, sizes: Mapping[Expr, int], layouts: Layouts) -> Variant:
    inputs = zip(algorithm.parameters, layouts, strict=False)
    return Variant(
        algorithm,
        sizes,
        inputs={p.name: layout for p, layout in inputs if isinstance(p, ArrayParameter)},
        outputs=dict(enumerate(layouts[len(algorithm.parameters) :])),
    )
