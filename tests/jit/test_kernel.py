import enum
import functools
import inspect
import linecache
import re

import ml_dtypes
import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, dense, dense_numpy, doubled, same, take

double = vd.kernel(doubled)


class Exported:
    """An array that speaks only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def blamed(error, path=__file__):
    """The text of the line that `error` starts with."""
    name, number = re.match(r"(\S+):(\d+): ", str(error.value)).groups()
    assert path.endswith(name)
    return linecache.getline(path, int(number))


def test_a_kernel_looks_like_its_function():
    assert (dense.__name__, dense.__doc__) == ("dense", "A layer of a perceptron.")
    assert list(inspect.signature(dense).parameters) == ["x", "w", "b"]
    assert isinstance(dense, vd.Kernel)
    assert vd.kernel(dense) is dense


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        misaligned,
        Exported,
        memoryview,
        lambda a: a.astype(a.dtype.newbyteorder()),
        lambda a: a.view(np.recarray),
        lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
        lambda a: np.repeat(a, 3, axis=1)[:, ::3],
        lambda a: np.pad(a, 2)[2:-2, 2:-2],
        lambda a: a.tolist(),
    ],
)
def test_any_array_is_taken(disguise):
    x = data(5, 19, dtype=np.float64)
    for _ in range(2):
        result = double(disguise(x))
        assert type(result) is np.ndarray
        same(result, x * 2)


def test_a_broadcast_array_is_read_in_place():
    x = np.broadcast_to(data(19), (5, 19))
    same(double(x), x * 2)


def test_python_numbers_are_weak_and_numpy_scalars_are_not():
    scale, x = vd.kernel(lambda x, a: x * a), data(3, dtype=np.int8)
    level = enum.IntEnum("level", "LOW HIGH")
    for a in [2, True, 2.0, np.float32(2), np.float64(2), np.int16(2), np.True_] * 2:
        same(scale(x, a), x * a)
        same(scale(data(3), a), data(3) * a)
    same(scale(x, level.HIGH), x * 2)


def test_a_scalar_result_is_an_array():
    result = vd.kernel(lambda x: x.sum())(data(5, dtype=ml_dtypes.bfloat16))
    assert (type(result), result.shape, result) == (np.ndarray, (), data(5).sum())


def test_a_tuple_of_one_stays_a_tuple():
    (result,) = vd.kernel(lambda x: (x + 1,))(data(1, 2))
    same(result, data(1, 2) + 1)


def test_arguments_bind_as_in_python():
    @vd.kernel
    def affine(x, scale=2.0, shift=None, *, sign=1):
        return sign * (x * scale if shift is None else x * scale + shift)

    x = data(4)
    for _ in range(2):
        same(affine(x), 2 * x)
        same(affine(x, 3.0), 3 * x)
        same(affine(x, shift=x), 3 * x)
        same(affine(scale=5.0, x=x, sign=-1), -5 * x)
        same(affine(x, 2.0, None, sign=-1), -2 * x)
        same(affine(x, 2.0, None), 2 * x)


def test_any_number_of_arguments_and_constants():
    total = vd.kernel(lambda *parts, **more: sum(parts) + more.get("plus", 0))
    x = data(4)
    for _ in range(2):
        same(total(x, x), 2 * x)
        same(total(x, x, x, plus=1), 3 * x + 1)
        same(total(x, x, x), 3 * x)


def test_a_partial_function_is_a_kernel_too():
    same(vd.kernel(functools.partial(lambda a, x: a * x, 3))(data(4)), 3 * data(4))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: double(), r"cannot call doubled\(x\): missing a required argument: 'x'"),
        (lambda: double([1], [2]), "too many positional arguments"),
        (lambda: double([1], y=2), "unexpected keyword argument 'y'"),
        (lambda: double([1j]), "complex128"),
        (lambda: double([[1], [1, 2]]), "ragged"),
        (lambda: double(2**63), "must fit in int64"),
        (lambda: double("edge"), "make its parameter keyword-only"),
        (lambda: double(np.float32), "make its parameter keyword-only"),
        (lambda: double(vd.Spec(3, "float32")), "holds no data"),
        (lambda: vd.kernel(lambda x, *, axes: x)([1], axes=[0]), "'axes'.*not hashable"),
        (lambda: vd.kernel(lambda x, *, out: x), "another name"),
        (lambda: vd.kernel(3), "made from a Python function"),
    ],
)
def test_a_bad_call_names_its_cause_and_line(call, message):
    with pytest.raises(vd.DefinitionError, match=message) as error:
        call()
    assert "(lambda: " in blamed(error)


def test_a_bad_result_names_the_kernel():
    forgetful = vd.kernel(lambda x: None)
    with pytest.raises(vd.DefinitionError, match="must return a tensor") as error:
        forgetful([1])
    assert "lambda x: None" in blamed(error)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_failed_requirement_names_its_line(compiled):
    matrix, good = vd.Spec((None, None), np.float32), (data(2, 3), data(3, 4), data(4))
    function = dense.compile(matrix, matrix, vd.Spec(None, np.float32)) if compiled else dense
    for _ in range(2):
        with pytest.raises(vd.ShapeError, match="columns must match") as error:
            function(data(2, 5), data(3, 4), data(4))
        assert "vd.require" in blamed(error, inspect.getfile(doubled))
        same(function(*good), dense_numpy(*good))


def test_an_access_out_of_range_names_the_stage_the_line_and_the_call():
    for _ in range(2):
        with pytest.raises(vd.BoundsError, match="'taken' reads 'table'.*past the end") as error:
            take(data(5), [0, 5])
        assert "table[at[i]]" in blamed(error, inspect.getfile(doubled))
        assert "take(table=float32[5], at=int64[2])" in str(error.value)
        same(take(data(5), [0, 4]), data(5)[[0, 4]])


def test_failures_are_numbered_after_the_requirements():
    with pytest.raises(vd.BoundsError, match="'y' reads 'b'"):
        dense(data(2, 3), data(3, 4), data(3))


def test_code_from_the_disk_cache_blames_the_source_as_it_is_now(compiles):
    first = vd.kernel(lambda x: vd.func(x.shape, lambda i: x[i + 1]))
    second = vd.kernel(lambda x: vd.func(x.shape, lambda i: x[i + 1]))
    for name, function in (("first", first), ("second", second)):
        with pytest.raises(vd.BoundsError, match="past the end") as error:
            function(data(3))
        assert name in blamed(error)
    assert compiles() == 1


def test_a_result_too_large_to_allocate():
    zeros = vd.kernel(lambda n: vd.func((n, n), lambda i, j: 0))
    with pytest.raises(MemoryError, match="result would take"):
        zeros(2**30)
    same(zeros(2), np.zeros((2, 2), np.int64))


def test_a_temporary_too_large_to_allocate():
    s = vd.Schedule()
    s["table"].compute_root()
    total = vd.kernel(lambda n: vd.func((n, n), lambda i, j: i + j, name="table").sum())
    with pytest.raises(MemoryError, match="temporaries"):
        total.with_schedule(s)(2**28)


@pytest.mark.parametrize("size, message", [(-1, "negative"), (2**70, "int64"), (1.5, "integers")])
def test_a_spec_takes_only_sizes(size, message):
    with pytest.raises(vd.Error, match=message):
        vd.Spec((size,), np.float32)


def test_a_kernel_inside_a_kernel_becomes_part_of_it(compiles):
    @vd.kernel
    def two_layers(x, w, b):
        return double(dense(dense(x, w, b), w, b=b))

    x, w, b = data(3, 4), data(4, 4), data(4)
    same(two_layers(x, w, b), 2 * dense_numpy(dense_numpy(x, w, b), w, b))
    assert {"y", "y_1"} <= two_layers.stages(x, w, b).keys()
    assert compiles() == 1


def test_an_inner_kernel_gives_tensors_even_for_plain_arguments():
    table = data(5)
    same(double(table), 2 * table)
    lookup = vd.kernel(lambda at: vd.func(at.shape, lambda i: double(table)[at[i]]))
    same(lookup([4, 0]), 2 * table[[4, 0]])


def test_an_inner_kernel_has_the_types_of_a_call_from_python():
    half = vd.kernel(lambda n: n / 2)
    x = data(3)
    same(vd.kernel(lambda x: x * half(x.size))(x), x * half(x.size))


def test_an_inner_kernel_has_no_out():
    with pytest.raises(vd.DefinitionError, match="cannot write to `out`"):
        vd.kernel(lambda x: double(x, out=x))([1])


def test_closed_over_arrays_are_copied_at_the_first_trace():
    table = np.float32([1, 2, 3])
    shifted = vd.kernel(lambda x: x + table)
    same(shifted(np.float32(0)), np.float32([1, 2, 3]))
    table[:] = 0
    same(shifted.with_schedule(vd.Schedule())(np.float64(0)), np.float64([1, 2, 3]))


def test_with_schedule_takes_a_copy_for_one_target():
    arguments, s = (data(5, 3), data(3, 7), data(7)), vd.Schedule()
    s["y"].split("i", 2)
    scheduled = dense.with_schedule(s).with_schedule(vd.Schedule("cuda")).on("cpu")
    s["no such stage"].inline()
    same(scheduled(*arguments), dense_numpy(*arguments))
    assert 's["y"].split("i", 2)' in str(scheduled.lower(*arguments).schedule)
    assert 's["y"].split("i", 2)' not in str(dense.lower(*arguments).schedule)


def test_with_schedule_takes_schedules_for_one_target():
    with pytest.raises(vd.ScheduleError, match="expected a vd.Schedule"):
        dense.with_schedule(vd.Schedule()["y"].parallel("i"))
    with pytest.raises(vd.ScheduleError, match="the gradient's is for 'cuda'"):
        dense.with_schedule(vd.Schedule(), gradient=vd.Schedule("cuda"))


def test_a_target_that_is_not_there():
    with pytest.raises(vd.TargetError, match="no target 'gpu'.*'cpu', 'cuda'"):
        dense.on("gpu")


def test_lower_shows_the_code_and_compiles_nothing(compiles):
    lowered = take.lower(vd.Spec(None, np.float32), vd.Spec(8, np.int32))
    assert "taken" in lowered.loops
    assert isinstance(lowered.schedule, vd.Schedule)
    assert "define" in lowered.source
    assert "vecdsl_run:" in lowered.assembly
    assert compiles() == 0


def test_everything_public_is_exported():
    public = {
        n for n in {*dir(vd), *vars(vd)} if n[0] != "_" and not inspect.ismodule(getattr(vd, n))
    }
    assert sorted(vd.__all__) == sorted(public)
