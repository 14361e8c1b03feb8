"""Write a small constant table of indices as arithmetic, whose range the later steps can see.

An offset that is read from memory may be anything, so its stencil has no interior and no halo. The
table's entries become fields of a number instead, which fold away where the loop is unrolled.

    dx = [-1, 0, 2]
    y(i) = sum(x(i + dx(k)))            y(i) = sum(x(i + ((0b110100 >> 2 * k) & 3) - 1))
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from vecdsl.analysis.sites import is_shaped
from vecdsl.lang.build import add, apply, cast, less, minimum, mul, rebuild, select, sub
from vecdsl.lang.dtypes import INT32
from vecdsl.lang.expr import ZERO, Expr, accesses, const, evaluate
from vecdsl.lang.stages import Algorithm, Scatter, Stage, expressions, sources, transformed

Table: TypeAlias = np.ndarray[Any, Any]

_MOST_ELEMENTS, _LARGEST_ENTRY = 256, 1 << 20
# A stage with no shape may be computed over all that lies between the offsets that read it.
_FARTHEST_FOR_THE_SHAPELESS = 32
_BITS_IN_A_WORD, _MOST_WORDS = 60, 4


def with_offsets_spelled_out(algorithm: Algorithm, kept: Collection[str]) -> Algorithm:
    """The tables in `kept` are still read."""
    limit = _LARGEST_ENTRY if all(map(is_shaped, algorithm.stages)) else _FARTHEST_FOR_THE_SHAPELESS
    small = {c.name: c.data for c in algorithm.constants if _is_small(c.data, limit)}
    wanted = _sources_of_indices(algorithm).difference(kept) if small else ()
    if not (tables := {name: table for name, table in small.items() if name in wanted}):
        return algorithm
    return replace(algorithm, stages=tuple(_rewritten(each, tables) for each in algorithm.stages))


def _is_small(table: Table, limit: int) -> bool:
    if table.dtype.kind not in "iu" or not 0 < table.size <= _MOST_ELEMENTS:
        return False
    return int(table.min()) > -limit and int(table.max()) < limit


def _sources_of_indices(algorithm: Algorithm) -> set[str]:
    """What any index is made from, directly or through stages."""
    found = set[str]()
    for stage in reversed(algorithm.stages):
        indices = [index for each in accesses(expressions(stage)) for index in each.args]
        if isinstance(stage, Scatter):
            indices += [index for write in stage.writes for index in write.index]
        found.update(sources(stage if stage.name in found else tuple(indices)))
    return found


def _rewritten(stage: Stage, tables: Mapping[str, Table]) -> Stage:
    stops = {axis.var: axis.extent for axis in stage.axes}
    stops |= {each.var: each.stop for each in stage.ranges if each.start is ZERO}
    lengths = {var: stop.attr for var, stop in stops.items() if stop and stop.op == "const"}

    def rule(old: Expr, operands: tuple[Expr, ...]) -> Expr:
        new = rebuild(old, operands)
        if new.op != "read" or new.attr[0] not in tables:
            return new
        entry = _looked_up(new, tables[new.attr[0]], lengths)
        return new if entry is None else cast(entry, new.dtype)

    return transformed(stage, partial(evaluate, rule=rule))


def _looked_up(read: Expr, table: Table, lengths: Mapping[Expr, int]) -> Expr | None:
    """None if the read might be out of range, which must still be reported."""
    picks, position = list[int | slice](), ZERO
    for index, extent in zip(read.args, table.shape, strict=True):
        if index.op == "const" and 0 <= index.attr < extent:
            picks.append(index.attr)
        elif 0 < lengths.get(index, 0) <= extent:
            picks.append(slice(lengths[index]))
            position = add(mul(position, const(lengths[index])), index)
        else:
            return None
    return _entry(np.ravel(table[tuple(picks)]).tolist(), position)


def _entry(entries: list[int], position: Expr) -> Expr | None:
    low, spread = min(entries), max(entries) - min(entries)
    if not spread:
        return const(low)
    bits = spread.bit_length()
    in_a_word, field = _BITS_IN_A_WORD // bits, None
    if len(entries) > _MOST_WORDS * in_a_word:
        return None
    for first in reversed(range(0, len(entries), in_a_word)):
        own = enumerate(entries[first : first + in_a_word])
        word = const(sum(each - low << bits * at for at, each in own))
        shifted = apply("shr", word, mul(sub(position, const(first)), const(bits)))
        is_here = less(position, const(first + in_a_word))
        field = shifted if field is None else select(is_here, shifted, field)
    assert field is not None
    # In a narrower type than an index's, proofs take the entry whole, with its exact range.
    mask, most, least = (const(each, INT32) for each in (2**bits - 1, spread, low))
    return add(minimum(apply("and", cast(field, INT32), mask), most), least)
