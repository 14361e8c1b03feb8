"""A mistake in an algorithm raises its own error, with the user's line and a way out."""

import functools
import math

import numpy as np
import pytest

import vecdsl as vd

X, M = np.arange(6, dtype=np.float32), np.ones((2, 3), np.uint8)
first = lambda x: lambda i: x[i]

DEFINITION = [
    (lambda x, m: vd.func(6, lambda i: x[i] if x[i] > 0 else 0), "Use vd.where for `if`"),
    (lambda x, m: vd.func(6, lambda i: 0 < i < 3), "& and | for `and`"),
    (lambda x, m: vd.func(6, lambda i: max(x[i], 0)), "vd.maximum for `max`"),
    (lambda x, m: vd.func(6, lambda i: sum(range(i))), "vd.sum or vd.fold for `range`"),
    (lambda x, m: vd.func(6, lambda i: math.exp(x[i])), "such as vd.sqrt"),
    (lambda x, m: vd.func(6, lambda i: round(x[i])), "Use vd.round"),
    (lambda x, m: vd.func(6, lambda i: X[i]), "vd.asarray"),
    (lambda x, m: vd.func(6, lambda i: [1, 2][i]), "vd.asarray"),
    (lambda x, m: vd.func(6, lambda i: i in {1, 2}), "a key for a set or a dict"),
    (lambda x, m: vd.func(6, lambda i: f"{i:d}", name="g"), "In the stage 'g'."),
    (lambda x, m: np.where(x > 0, x, 0), "in place of NumPy's"),
    (lambda x, m: np.hypot(x, x), "np.hypot cannot be traced"),
    (lambda x, m: np.add.accumulate(x), "np.add cannot be traced"),
    (lambda x, m: x.__setitem__(0, 1), "cannot be changed"),
    (lambda x, m: x + None, "but got NoneType"),
    (lambda x, m: x + 1j, "but got complex"),
    (lambda x, m: x + 2**64, "Write it as a float"),
    (lambda x, m: m + 256, "256 does not fit in uint8"),
    (lambda x, m: m**-1, "a negative power is not defined for uint8"),
    (lambda x, m: x > 0 & x, "Put comparisons in brackets"),
    (lambda x, m: -(x > 0), "not defined for bool"),
    (lambda x, m: x.astype(complex), "Its types: bool"),
    (lambda x, m: x[x > 0], "Use vd.where for a mask"),
    (lambda x, m: x[x.size / 2], "Use // or astype"),
    (lambda x, m: x[..., ...], "only one '...'"),
    (lambda x, m: x[::0], "step cannot be zero"),
    (lambda x, m: x[::1.5], "must be an integer"),
    (lambda x, m: vd.func(2, lambda i: x[:: i + 1][0]), "step cannot depend on an index"),
    (lambda x, m: x[: m[0, 0]], "cannot depend on data"),
    (lambda x, m: vd.func(m[0, 0], first(x)), "a shape cannot depend on data"),
    (lambda x, m: vd.fold(2, 1, lambda s, k: m[:s].sum()), "cannot depend on data"),
    (lambda x, m: vd.func(6, x), "expected a function"),
    (lambda x, m: vd.func(6, lambda i: None), "returned nothing"),
    (lambda x, m: vd.func(lambda *i: 0), "needs a shape"),
    (lambda x, m: vd.func(6, first(x), name=""), "a name is a string"),
    (lambda x, m: vd.func(6, first(x), dtype=(int, int)), "2 dtypes were given for 1"),
    (lambda x, m: vd.extend(x).sum(), "has no shape"),
    (lambda x, m: vd.extend(x)[1:], "needs both its ends"),
    (lambda x, m: vd.extend(x, "mirror"), "Modes: constant, edge, wrap, reflect, symmetric"),
    (lambda x, m: vd.sum(x), "write x.sum(axis)"),
    (lambda x, m: vd.max(x[0], 0), "vd.maximum(a, b)"),
    (lambda x, m: vd.sum(x, first(x)), "a domain is a size or a vd.range"),
    (lambda x, m: vd.sum(range(0, 6, 2), first(x)), "a domain has no step"),
    (lambda x, m: vd.argmax(m.shape, lambda i, j: m[i, j]), "takes one range"),
    (lambda x, m: m.sum(0, np.int64), "For a type, write dtype="),
    (lambda x, m: m.sum(0.0), "an axis is an integer"),
    (lambda x, m: vd.concatenate([m, m], (0, 1)), "an axis is an integer"),
    (lambda x, m: vd.stack(3), "a list of tensors"),
    (lambda x, m: vd.fold(3, (0, 0), lambda s, k: s[0]), "has 2 parts, but its body gives 1"),
    (lambda x, m: vd.fold(3, 0, lambda s, k: s, until=True), "a function of the state"),
    (lambda x, m: vd.recurrence(6, int, over="t")(lambda s, i: 0), "of the recurrence: i"),
    (lambda x, m: vd.scatter(6, 6, lambda k: (k, 1), "mul"), "one of add, max, min, set"),
    (lambda x, m: vd.scatter(6, 6, first(x)), "returns (index, value)"),
    (lambda x, m: vd.where(x > 0, (x, x), x), "tuples of one length"),
    (lambda x, m: vd.require(x[0] > 0, "positive"), "a condition on sizes"),
]
SHAPE = [
    (lambda x, m: x + m, "shapes (6,) and (2, 3) do not broadcast"),
    (lambda x, m: x + [[1], [1, 2]], "not a rectangular array"),  # noqa: RUF005
    (lambda x, m: x[0, 0], "2 indices for a tensor of rank 1"),
    (lambda x, m: x.shape[1], "x has rank 1, m has rank 2"),
    (lambda x, m: len(x[0]), "a scalar has no length"),
    (lambda x, m: vd.func(m.shape, first(m)), "takes 1 indices, but its extent has rank 2"),
    (lambda x, m: vd.func(2, first(m)), "must return a scalar"),
    (lambda x, m: vd.func(x.size - 7, first(x)), "negative size. Check the arguments, or clamp"),
    (lambda x, m: m @ m, "must match the rows"),
    (lambda x, m: x @ 2, "Use * for a scalar"),
    (lambda x, m: np.sum(m, 3), "no axis 3"),
    (lambda x, m: m.sum(2), "no axis 2 in a tensor of rank 2"),
    (lambda x, m: m.sum((0, -2)), "an axis is repeated"),
    (lambda x, m: m.transpose(0), "needs all 2 axes"),
    (lambda x, m: x.reshape(4, -1), "as many elements"),
    (lambda x, m: x.reshape(-1, -1), "only one size"),
    (lambda x, m: x[:0].reshape(0, -1), "ambiguous"),
    (lambda x, m: vd.concatenate([x, m]), "the same rank"),
    (lambda x, m: vd.stack([m, m.T]), "the same size on axis 0"),
    (lambda x, m: vd.stack([]), "at least one tensor"),
    (lambda x, m: vd.scatter(m.shape, 6, lambda k: (k, 1)), "1 indices for a scatter of rank 2"),
    (lambda x, m: vd.scatter(5, 5, lambda k: (k, 1), fill=x), "have the scatter's shape"),
    (lambda x, m: m + 100 * x.size, "does not fit in uint8"),
    (lambda x, m: vd.require(x.size == 5, f"{x.size} must be 5"), "x.shape[0] must be 5"),
]
BOUNDS = [
    (lambda x, m: x[6], "'x'"),
    (lambda x, m: vd.func(6, lambda i: x[i - 1]), "'x'"),
    (lambda x, m: x[m * 6], "'x'"),
    (lambda x, m: x[[0, -1]], "'x'"),
    (lambda x, m: vd.sum(7, first(x)), "'x'"),
    (lambda x, m: vd.scatter(1, 2, lambda k: (m[k, 0], 1), name="bins"), "'bins'"),
    (lambda x, m: vd.recurrence(6, int, name="loop")(lambda s, i: s[i]), "'loop'"),
]


def cases(table):
    return pytest.mark.parametrize("function, text", table, ids=[text for _, text in table])


def assert_explains(error, line, text):
    assert str(error.value).startswith(f"test_errors.py:{line}: ")
    assert text in str(error.value)


@cases(DEFINITION)
def test_definition_error(function, text):
    with pytest.raises(vd.DefinitionError) as error:
        vd.kernel(function).reference(X, M)
    assert_explains(error, function.__code__.co_firstlineno, text)


@cases(SHAPE)
def test_shape_error(function, text):
    with pytest.raises(vd.ShapeError) as error:
        vd.kernel(function).reference(X, M)
    assert_explains(error, function.__code__.co_firstlineno, text)


@cases(BOUNDS)
def test_bounds_error(run, function, text):
    with pytest.raises(vd.BoundsError) as error:
        run(function, X, M)
    assert_explains(error, function.__code__.co_firstlineno, text)


def test_if_on_a_scalar_argument_points_to_keywords():
    with pytest.raises(vd.DefinitionError, match="vd.where.*keyword-only"):
        vd.kernel(lambda x, flag: x if flag else -x).reference(X, True)


def test_unknown_size_cannot_be_pinned():
    with pytest.raises(vd.DefinitionError, match="known only at run time.*vd.Spec"):
        vd.kernel(lambda x: x * int(x.size)).stages(vd.Spec((None,), np.float32))


def test_form_outside_a_kernel():
    with pytest.raises(vd.DefinitionError, match=r"test_errors.py:\d+: .*@vd.kernel"):
        vd.func(3, lambda i: i)


def test_index_outside_its_func():
    def leak(x):
        kept = []
        vd.func(3, lambda row: kept.append(row) or 0)
        return x + kept[0]

    with pytest.raises(vd.DefinitionError, match="the index 'row' is used outside"):
        vd.kernel(leak).reference(X)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.size, lambda x: x + 1])
def test_tensor_kept_from_another_trace(part):
    kept = []
    vd.kernel(lambda x: kept.append(part(x)) or x).reference(X)
    with pytest.raises(vd.DefinitionError, match=r"test_errors.py:\d+: .*another trace"):
        vd.kernel(lambda x: x + kept[0]).reference(X)


def test_tensor_kept_from_a_folds_first_tracing():
    def total(x):
        doubled = functools.cache(lambda: 2 * x)
        return vd.fold(3, 0, lambda s, k: s + doubled()[k])

    with pytest.raises(vd.DefinitionError, match="Define it before that body"):
        vd.kernel(total).reference(X)


def test_users_own_error_passes_through_and_leaves_the_kernel_usable():
    kernel = vd.kernel(lambda x, *, key: x * {"double": 2}[key])
    with pytest.raises(KeyError, match="triple"):
        kernel.reference(X, key="triple")
    np.testing.assert_array_equal(kernel.reference(X, key="double"), 2 * X)
