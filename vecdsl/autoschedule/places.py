"""Where the copies of an inlined stage are, in numbers, for a few elements of their host.

Two copies whose places differ have different indices. Data and unknown sizes get made-up values.
"""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vecdsl.analysis.estimates import Ends
from vecdsl.autoschedule.boxes import Box, middle
from vecdsl.lang.dtypes import INT64
from vecdsl.lang.expr import OPERATIONS, Expr, evaluate
from vecdsl.lang.reference.arithmetic import cast, operate
from vecdsl.lang.reference.lanes import Array

_SAMPLES, _MADE_UP_VALUES = 4, 1021


@dataclass(frozen=True)
class Places:
    """Each variable has a value for each of the samples of each of `count` copies."""

    count: int
    values: Mapping[Expr, Array]

    @classmethod
    def sampled(cls, box: Box) -> "Places":
        """The first, middle and last element, and the one after the middle.

        That one lies outside only for a lone element, where clamps could join all the copies.
        """
        points = {v: [box[v][0], at, box[v][1], at + 1] for v, at in middle(box).items()}
        return cls(1, {var: cast(np.array(each, float), INT64) for var, each in points.items()})

    @classmethod
    def merged(cls, parts: Sequence["Places"]) -> "Places":
        """The copies in `parts` that differ."""
        count = sum(each.count for each in parts)
        rows = {
            var: np.concatenate([each.values[var] for each in parts]).reshape(count, _SAMPLES)
            for var in parts[0].values
        }
        if not rows:
            return cls(1, {})
        keys = np.hstack([each.view(np.uint8) for each in rows.values()])
        _, first = np.unique(keys.view(f"V{keys.shape[1]}"), return_index=True)
        return cls(len(first), {var: each[first].ravel() for var, each in rows.items()})

    def moved(self, indices: Mapping[Expr, Expr], sizes: Mapping[Expr, int]) -> "Places":
        """Of a stage whose variables are read at `indices` from these places."""
        length = self.count * _SAMPLES

        def rule(node: Expr, args: tuple[Array, ...]) -> Array:
            if node.op in OPERATIONS:
                return operate(node.op, *args)
            if node.op == "select":
                return np.where(*args)
            if node.op == "cast":
                return cast(args[0], node.dtype)
            if node.op == "const" or node in sizes:
                return np.full(length, sizes.get(node, node.attr), node.dtype)
            return _made_up(node, args[1:] if node.op == "load" else (), length)

        with np.errstate(all="ignore"):
            found = evaluate([*indices.values()], rule, self.values)
        return Places(self.count, dict(zip(indices, found, strict=True)))

    def ends(self, var: Expr) -> Ends:
        values = self.values[var].reshape(self.count, _SAMPLES)[:, :-1]
        return (int(values.min()), int(values.max())) if var.dtype == INT64 else (0, 0)


def _made_up(node: Expr, indices: Sequence[Array], length: int) -> Array:
    value = zlib.crc32(repr(node.attr).encode()) + (np.arange(length) % _SAMPLES << 32)
    for index in indices:
        value = (value + cast(index, INT64)) * 0x2545F4914F6CDD1D
        value ^= value >> 32
    return cast(value % _MADE_UP_VALUES, node.dtype)
