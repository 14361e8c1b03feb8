"""How a stage's region is laid out in its buffer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from vecdsl.analysis.scope import Scope
from vecdsl.forking import cached_property
from vecdsl.lang.build import mod, rebuild, sub
from vecdsl.lang.expr import ONE, Expr, const, evaluate, node
from vecdsl.lower.folding import LONGEST_RING
from vecdsl.lower.regions import Need, Region, covering
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Buffer,
    Statement,
    own_expressions,
    with_blocks,
    with_expressions,
)
from vecdsl.schedule.nests import Nest
from vecdsl.schedule.plan import Planned

# An extent known to stay under this is allocated at its bound, which makes strides constants.
_LARGEST_BOUND = 4096


@dataclass(frozen=True)
class Placed(Allocate):
    """A buffer whose loads still use the stage's own indices.

    `axes` are the stage's axes that it has, in its order. Along `ring` it wraps around.
    """

    axes: tuple[int, ...]
    origins: tuple[Expr, ...]
    ring: int | None


@dataclass(frozen=True)
class Computed:
    """`region` must be in the buffer where `scope` holds. It slides along `ring`, if any.

    Of a recurrence, only the last `steps` may be needed: an axis, and a number along it.
    """

    region: Region
    scope: Scope
    ring: int | None
    steps: tuple[int, int] | None


@dataclass(frozen=True)
class Layout:
    region: Region
    nest: Nest
    scope: Scope
    ring: int | None = None
    ring_extent: int = 0

    def allocation(self, component: int) -> Placed:
        stage = self.nest.stage
        extents = tuple(map(self._extent, self.axes))
        origins = tuple(self.region[axis].start for axis in self.axes)
        return Placed(
            (stage.name, component), stage.dtypes[component], extents, self.axes, origins, self.ring
        )

    @cached_property
    def axes(self) -> tuple[int, ...]:
        """By default the vectorized axis comes last. One of a single element is left out."""
        kept = [axis for axis, each in enumerate(self.region) if each.extent is not ONE]
        last = vector_axis(self.nest) if self.nest.unit_axis is None else self.nest.unit_axis
        return tuple(sorted(kept, key=lambda axis: axis == last))

    def _extent(self, axis: int) -> Expr:
        if axis == self.ring:
            return const(self.ring_extent)
        extent = self.region[axis].extent
        most = self.scope.most(extent)
        return extent if most is None or most > _LARGEST_BOUND else const(most)


def layout_for(planned: Planned, computed: Sequence[Computed], scope: Scope) -> Layout:
    """Room at `scope` for all that is `computed` inside it, in a ring if one window slides."""
    first, *others = computed
    if planned.store is planned.compute:
        return Layout(first.region, planned.nest, scope, *(first.steps or ()))
    needs = [Need.of(each.region, each.scope) for each in computed]
    layout = Layout(covering(needs, planned.domain, scope), planned.nest, scope)
    # A vector must not wrap around.
    if others or first.ring is None or first.ring == vector_axis(planned.nest):
        return layout
    if first.steps and first.steps[0] == first.ring:
        return replace(layout, ring=first.ring, ring_extent=first.steps[1])
    most = first.scope.most(first.region[first.ring].extent)
    if most is None or most > LONGEST_RING:
        return layout
    extent, room = 1 << max(most - 1, 0).bit_length(), scope.most(layout.region[first.ring].extent)
    is_smaller = room is None or extent < room
    return replace(layout, ring=first.ring, ring_extent=extent) if is_smaller else layout


def vector_axis(nest: Nest) -> int | None:
    vectors = [loop.indices for loop in nest.loops if loop.kind == "vectorized" and loop.indices]
    axes = [at for at, axis in enumerate(nest.stage.axes) if vectors and axis.var in vectors[0]]
    return axes[-1] if axes else None


def rebased(block: Block, placed: Mapping[Buffer, Placed]) -> Block:
    """`block` with every index counted from the start of its buffer."""
    placed = dict(placed)

    def rule(old: Expr, args: tuple[Expr, ...]) -> Expr:
        if old.op != "load" or (buffer := placed.get(old.attr)) is None:
            return rebuild(old, args)
        return node("load", (args[0], *_relative(args[1:], buffer)), old.dtype, old.attr)

    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Placed):
            placed[statement.buffer] = statement
            result.append(Allocate(statement.buffer, statement.dtype, statement.extents))
        else:
            changed = with_expressions(statement, evaluate(own_expressions(statement), rule))
            result.append(with_blocks(changed, lambda inner: rebased(inner, placed)))
    return tuple(result)


def _relative(indices: Sequence[Expr], buffer: Placed) -> list[Expr]:
    return [
        mod(indices[axis], extent) if axis == buffer.ring else sub(indices[axis], origin)
        for axis, origin, extent in zip(buffer.axes, buffer.origins, buffer.extents, strict=True)
    ]
