"""Triangular systems and the Cholesky factor."""

from typing import Any

import vecdsl as vd
from vecdsl import Tensor
from vecdsl.ops.axes import common_shape, require_rank, stretched, swapped
from vecdsl.ops.calling import op
from vecdsl.ops.options import Size, flag, product_type, require_floats


def _order(name: str, matrix: Tensor) -> Size:
    require_floats(**{name: matrix})
    require_rank(name, matrix, 2, or_more=True)
    vd.require(matrix.shape[-2] == matrix.shape[-1], f"`{name}` must hold square matrices.")
    return matrix.shape[-1]


@op
def triangular_solve(
    matrix: Tensor, rhs: Tensor, *, lower: bool = True, adjoint: bool = False
) -> Tensor:
    """The `x` with `matrix @ x == rhs`, or with `matrix` transposed if `adjoint`.

    Only the lower or the upper triangle is read. The axes before the last two broadcast. A zero on
    the diagonal gives infinities or NaN.
    """
    n = _order("matrix", matrix)
    require_rank("rhs", rhs, 2, or_more=True)
    vd.require(rhs.shape[-2] == n, "`rhs` must have as many rows as `matrix`.")
    forwards = flag("lower", lower) != flag("adjoint", adjoint)
    what = "the batches of `matrix` and `rhs`"
    batch = common_shape(what, matrix.shape[:-2], rhs.shape[:-2])
    a, b = (stretched(x, (*batch, n, x.shape[-1]), what) if batch else x for x in (matrix, rhs))
    a = swapped(a) if adjoint else a

    @vd.recurrence(b.shape, product_type(a, b), over=len(batch), reverse=not forwards)
    def solution(x: Tensor, *i: Any) -> Tensor:
        *system, row, column = i
        solved = vd.range(0, row) if forwards else vd.range(row + 1, n)
        known = vd.sum(solved, lambda k: a[(*system, row, k)] * x[(*system, k, column)])
        return (b[i] - known) / a[(*system, row, row)]

    return solution


@op
def cholesky(input: Tensor) -> Tensor:
    """The lower triangle `l` with `l @ l.T == input`, of which only the lower triangle is read.

    A matrix that is not positive definite gives NaN. The gradient is symmetric.
    """
    _order("input", input)
    a = _symmetric(input)

    # Step `j` finds a column of the factor. It is stored as a row, along which vectors can run.
    @vd.recurrence(a.shape, a.dtype, over=a.ndim - 2)
    def columns(u: Tensor, *i: Any) -> Tensor:
        *system, j, row = i

        def remainder(at: Any) -> Tensor:
            taken = vd.sum(j, lambda k: u[(*system, k, at)] * u[(*system, k, j)])
            return a[(*system, at, j)] - taken

        return vd.where(row >= j, remainder(row) / vd.sqrt(remainder(j)), 0)

    return swapped(columns)


@vd.kernel
def _symmetric(a: Tensor) -> Tensor:
    """`a`, whose two triangles stand for the same numbers, and so share the gradient."""
    return a


@_symmetric.gradient
def _(a: Tensor, d_a: Tensor) -> Tensor:
    return (d_a + swapped(d_a)) / 2
