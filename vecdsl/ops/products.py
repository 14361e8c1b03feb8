"""Matrix products and Einstein sums."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops.axes import common_shape, is_one, require_rank, swapped
from vecdsl.ops.calling import op, op_with
from vecdsl.ops.options import Size, element_type, flag, product_type, refuse

_SUBSCRIPT = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


@op
def matmul(
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    output_type: Any = None,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Tensor:
    """The product of the matrices in the last two axes. The axes before them broadcast.

    The sum is taken in `output_type`. The hints that a matrix is sparse or a gradient are not used.
    """
    a, b = _oriented("a", a, transpose_a, adjoint_a), _oriented("b", b, transpose_b, adjoint_b)
    vd.require(a.shape[-1] == b.shape[-2], "the columns of `a` must match the rows of `b`.")
    if output_type is not None:
        dtype = element_type("output_type", output_type)
        a, b = a.astype(dtype), b.astype(dtype)
    return (a @ b).named("matmul")


def _oriented(name: str, x: Tensor, transpose: bool, adjoint: bool) -> Tensor:
    require_rank(name, x, 2, or_more=True)
    asked = flag(f"transpose_{name}", transpose), flag(f"adjoint_{name}", adjoint)
    if all(asked):
        refuse(f"adjoint_{name}", f"False if `transpose_{name}` is True", adjoint)
    return swapped(x) if any(asked) else x


class _Factor(NamedTuple):
    """A tensor, and a label for each axis. One that broadcasts has None."""

    tensor: Tensor
    labels: Sequence[str | None]


@op_with(order=["equation"])
def einsum(*inputs: Tensor, equation: str, optimize: str = "greedy") -> Tensor:
    """The sum of products that `equation` spells, such as "...ij,...jk->...ik".

    Three or more inputs are contracted two at a time, each time the first with the next that
    shares a label with it, whatever `optimize` says.
    """
    if any(x is None for x in inputs):
        refuse("inputs", "tensors only", None)
    subscripts, output = _parsed(equation, [x.ndim for x in inputs])
    factors, sizes = _measured(inputs, subscripts)
    while len(factors) > 2:
        first, *rest = factors
        shares = [not {*first.labels}.isdisjoint({*each.labels} - {None}) for each in rest]
        pair = [first, rest.pop(shares.index(True) if any(shares) else 0)]
        needed = {*output, *_labels_of(rest)}
        kept = [label for label in _labels_of(pair) if label in needed]
        factors = [_Factor(_contracted(pair, kept, sizes), kept), *rest]
    return _contracted(factors, output, sizes)


def _parsed(equation: str, ranks: Sequence[int]) -> tuple[list[list[str]], list[str]]:
    """The labels of each input and of the result. Those of "..." count from its end: -2, -1."""
    if not isinstance(equation, str):
        refuse("equation", "a string", equation)
    left, arrow, right = "".join(equation.split()).partition("->")
    parts = left.split(",")
    if not all(map(_SUBSCRIPT.fullmatch, [*parts, right])):
        refuse("equation", 'letters and "...", as in "...ij,jk->...ik"', equation)
    if len(parts) != len(ranks):
        refuse("equation", f"for as many `inputs` as were given, {len(ranks)}", equation)
    spare = [rank - len(part.replace(".", "")) for part, rank in zip(parts, ranks, strict=True)]
    for at, (part, count) in enumerate(zip(parts, spare, strict=True)):
        message = f"`equation` has {part!r} for `inputs[{at}]`, whose rank is {ranks[at]}."
        vd.require(count >= 0 if "..." in part else count == 0, message)
    if not arrow:
        right = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    letters = right.replace(".", "")
    if len(set(letters)) < len(letters) or not set(letters) <= set(left):
        refuse("equation", "one whose result has labels of its inputs, each once", equation)
    if max(spare) and "..." not in right:
        refuse("equation", 'one with "..." in its result too', equation)
    return list(map(_labels, parts, spare)), _labels(right, max(spare))


def _labels(subscript: str, spare: int) -> list[str]:
    before, dots, after = subscript.partition("...")
    return [*before, *map(str, range(-spare, 0) if dots else ()), *after]


def _measured(
    inputs: Sequence[Tensor], subscripts: Sequence[Sequence[str]]
) -> tuple[list[_Factor], dict[str, Size]]:
    """The factors, and the size of each label. Only the axes of "..." broadcast."""
    found: dict[str, list[Size]] = {}
    for x, labels in zip(inputs, subscripts, strict=True):
        for label, n in zip(labels, x.shape, strict=True):
            found.setdefault(label, []).append(n)
    sizes = {}
    for label, (first, *others) in found.items():
        if label.isalpha():
            for other in others:
                vd.require(first == other, f"`inputs` must agree on the size of {label!r}.")
        else:
            (first,) = common_shape('the "..." of `inputs`', *[[n] for n in found[label]])
        sizes[label] = first

    def moving(label: str, n: Size) -> str | None:
        return label if label.isalpha() or is_one(sizes[label]) or not is_one(n) else None

    pairs = zip(inputs, subscripts, strict=True)
    return [_Factor(x, list(map(moving, labels, x.shape))) for x, labels in pairs], sizes


def _labels_of(factors: Sequence[_Factor]) -> list[str]:
    return list(dict.fromkeys(label for each in factors for label in each.labels if label))


def _contracted(
    factors: Sequence[_Factor], kept: Sequence[str], sizes: Mapping[str, Size]
) -> Tensor:
    summed = [label for label in _labels_of(factors) if label not in kept]
    dtype = product_type(*[each.tensor for each in factors])

    def term(point: Sequence[Any]) -> Tensor:
        at = dict(zip([None, *kept, *summed], [0, *point], strict=True))
        first, *others = (x[tuple(at[label] for label in labels)] for x, labels in factors)
        return math.prod(others, start=first)

    def einsum(*i: Any) -> Tensor:
        domain = tuple(sizes[label] for label in summed)
        return vd.sum(domain, lambda *k: term((*i, *k)), dtype=dtype) if summed else term(i)

    return vd.func(tuple(sizes[label] for label in kept), einsum)
