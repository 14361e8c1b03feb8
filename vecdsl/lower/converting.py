"""Work out an index that becomes a float in 32 bits, where its loops keep it that small.

A vector holds twice as many, and without AVX-512 no instruction converts vectors of 64 bits.
"""

import math
from collections.abc import Sequence
from functools import partial

from vecdsl.analysis.scope import Scope
from vecdsl.lang.build import apply, cast, rebuild, sub
from vecdsl.lang.dtypes import INT32, INT64, is_float
from vecdsl.lang.expr import ZERO, Expr, evaluate, walk
from vecdsl.lower.scoping import inside
from vecdsl.lower.statements import (
    Block,
    For,
    own_expressions,
    statements,
    with_blocks,
    with_expressions,
)

_ARITHMETIC = frozenset(("add", "sub", "mul", "neg"))
_TOO_LARGE = 2**31


def with_short_conversions(block: Block, scope: Scope) -> Block:
    roots = [root for each in statements(block) for root in own_expressions(each)]
    return _block(block, scope) if any(map(_is_of_an_index, walk(roots))) else block


def _block(block: Block, scope: Scope) -> Block:
    result = []
    for each in block:
        inner = inside(scope, each) if isinstance(each, For) else scope
        own = with_expressions(each, _converted(own_expressions(each), scope))
        result.append(with_blocks(own, partial(_block, scope=inner)))
    return tuple(result)


def _converted(roots: Sequence[Expr], scope: Scope) -> tuple[Expr, ...]:
    def rule(node: Expr, args: tuple[Expr, ...]) -> Expr:
        if _is_of_an_index(node) and _fits(args[0], scope):
            return cast(_in_32_bits(args[0]), node.dtype)
        return rebuild(node, args)

    return evaluate(roots, rule)


def _is_of_an_index(node: Expr) -> bool:
    is_conversion = node.op == "cast" and is_float(node.dtype) and node.args[0].dtype == INT64
    return is_conversion and bool(node.variables) and not node.reads


def _leaves(index: Expr) -> list[Expr]:
    return [
        e for e in walk([index], lambda each: each.op in _ARITHMETIC) if e.op not in _ARITHMETIC
    ]


def _fits(index: Expr, scope: Scope) -> bool:
    def size(leaf: Expr) -> float:
        bounds = scope.most(leaf), scope.most(sub(ZERO, leaf))
        return max(math.inf if each is None else max(each, 1) for each in bounds)

    def rule(node: Expr, sizes: tuple[float, ...]) -> float:
        return min(math.prod(sizes) if node.op == "mul" else sum(sizes), _TOO_LARGE)

    return evaluate([index], rule, {each: size(each) for each in _leaves(index)})[0] < _TOO_LARGE


def _in_32_bits(index: Expr) -> Expr:
    leaves = {each: cast(each, INT32) for each in _leaves(index)}
    return evaluate([index], lambda node, args: apply(node.op, *args), leaves)[0]
