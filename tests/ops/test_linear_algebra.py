import numpy as np
import pytest

from ops.beside_tensorflow import Call, agree, noise
from vecdsl import ops


def doubles(*shape):
    return noise(*shape, dtype=np.float64)


def test_matmul():
    small = np.int8([[100, -90], [80, 70]])
    agree(
        Call("matmul", noise(3, 4), noise(4, 2)),
        Call("matmul", noise(2, 1, 4, 3), noise(3, 4, 2), True),
        Call("matmul", noise(2, 3, 4), noise(5, 4), adjoint_b=True, grad_a=True),
        Call("matmul", small, small, output_type=np.int32),
    )


def test_einsum():
    agree(
        Call("einsum", "bij, bkj -> bik", noise(2, 3, 4), noise(2, 5, 4)),
        Call("einsum", "...j,...jk->...k", noise(3, 1, 4), noise(2, 4, 2)),
        Call("einsum", "iij->ji", noise(3, 3, 2)),
        Call("einsum", "ii", noise(3, 3)),
        Call("einsum", "ab,cd,bc->da", noise(2, 3), noise(4, 2), noise(3, 4), optimize="auto"),
    )


@pytest.mark.parametrize("lower", [True, False])
def test_triangular_solve(lower):
    full = doubles(2, 1, 5, 5) + 4 * np.eye(5)
    agree(
        Call("triangular_solve", full[0, 0], doubles(5, 19), lower),
        Call("triangular_solve", full, doubles(3, 5, 1), lower, adjoint=True),
    )


def test_cholesky():
    root = doubles(2, 5, 5)
    matrices = root @ root.transpose(0, 2, 1) + np.eye(5)
    agree(Call("cholesky", matrices + np.triu(root, 1)))


def test_a_singular_or_indefinite_matrix_gives_infinities_or_nan():
    singular = np.float64([[1, 0, 0], [2, 0, 0], [3, 0, 1]])
    np.testing.assert_array_equal(
        ops.triangular_solve(singular, np.ones((3, 1))), [[1], [-np.inf], [np.nan]]
    )
    assert np.isnan(ops.cholesky(singular)[1:, 1]).all()


def test_on_the_emulator_with_a_run_time_batch():
    full = doubles(2, 4, 4) + 4 * np.eye(4)
    agree(
        Call("triangular_solve", full, doubles(2, 4, 3), False),
        Call("matmul", full, doubles(2, 3, 4), transpose_b=True),
        Call("softmax", full),
        Call("cumsum", full, 1),
        target="cuda-emulator",
        free_axes=1,
    )
