import array
import ctypes

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from strided import random_views, shares_a_byte
from vecdsl.errors import DefinitionError
from vecdsl.lang.dtypes import BY_NAME
from vecdsl.runtime.arrays import as_array, overlaps_itself
from vecdsl.runtime.capsules import capsule_name, capsule_pointer
from vecdsl.runtime.dlpack import tensor_in

BFLOAT16 = BY_NAME["bfloat16"]


class Exporter:
    """Offers an array through DLPack alone."""

    def __init__(self, data, device=1):
        self.data, self.device = data, device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)


class Bfloat16Exporter(Exporter):
    def __dlpack__(self, **options):
        capsule = self.data.view(np.uint16).__dlpack__(**options)
        name = capsule_name(capsule)
        type_code = capsule_pointer(capsule, name) + (52 if name.endswith(b"versioned") else 20)
        ctypes.c_uint8.from_address(type_code).value = 4
        return capsule


class UnversionedBfloat16Exporter(Bfloat16Exporter):
    def __dlpack__(self, stream=None):
        return super().__dlpack__()


class NullExporter(Exporter):
    """As PyTorch's tensors of zeros that it never allocates."""

    def __dlpack__(self, **options):
        capsule = super().__dlpack__(**options)
        tensor_in(capsule).data = 0
        return capsule


class Wrapper:
    def __init__(self, data):
        self.data = data

    def __array__(self, dtype=None, copy=None):
        return self.data


class WrapperWithExporter(Wrapper, Exporter):
    device = 1


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=BY_NAME)
def test_a_usable_array_is_returned_itself(dtype):
    data = np.ones((4, 6), dtype)
    for view in data, data[::-2, 1::2].T, np.broadcast_to(data, (2, 4, 6)), data[:0]:
        assert as_array(view) is view


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=BY_NAME)
def test_swapped_misaligned_and_oddly_strided_arrays_are_copied(dtype):
    data = np.arange(5).astype(dtype)
    packed = np.zeros(5, [("value", dtype), ("pad", np.uint8)])["value"]
    shifted = np.zeros(data.nbytes + 1, np.uint8)[1:].view(dtype)
    packed[:] = shifted[:] = data
    for value in packed, shifted, data.byteswap().view(dtype.newbyteorder()):
        result = as_array(value)
        assert result.dtype == dtype
        assert result.tobytes() == data.tobytes()
        assert result.ctypes.data % dtype.itemsize == result.strides[0] % dtype.itemsize == 0


@pytest.mark.parametrize(
    "wrap", [lambda a: a.view(np.recarray), memoryview, Exporter, Wrapper, WrapperWithExporter]
)
def test_other_holders_share_their_memory(wrap):
    data = np.arange(12, dtype=np.float32).reshape(3, 4)[:, ::2]
    result = as_array(wrap(data))
    assert type(result) is np.ndarray
    assert (result.ctypes.data, result.strides) == (data.ctypes.data, data.strides)
    np.testing.assert_array_equal(result, data, strict=True)


@pytest.mark.parametrize(
    "wrap", [Bfloat16Exporter, UnversionedBfloat16Exporter, WrapperWithExporter]
)
def test_bfloat16_from_other_libraries(wrap):
    data = np.array([1.5, -2, 3], BFLOAT16)
    result = as_array(wrap(data))
    assert (result.dtype, result.tolist()) == (BFLOAT16, [1.5, -2, 3])
    assert np.shares_memory(result, data)


@pytest.mark.parametrize(
    "value, dtype, shape",
    [
        ([[1, 2], [3, 4]], np.int64, (2, 2)),
        ((1, 2.5), np.float64, (2,)),
        ([], np.float64, (0,)),
        (np.float16(2), np.float16, ()),
        (BFLOAT16.type(2), BFLOAT16, ()),
        (np.zeros(2, np.longlong), np.int64, (2,)),
        (array.array("h", [1, 2, 3]), np.int16, (3,)),
        (bytearray(3), np.uint8, (3,)),
        ((ctypes.c_float.__ctype_be__ * 2 * 3)(), np.float32, (3, 2)),
        (NullExporter(np.zeros((2, 0))), np.float64, (2, 0)),
    ],
)
def test_lists_scalars_and_buffers(value, dtype, shape):
    result = as_array(value)
    assert (type(result), result.dtype, result.shape) == (np.ndarray, dtype, shape)


@pytest.mark.parametrize(
    "value, cause",
    [
        (np.zeros(2, np.complex64), "complex64.*real and imaginary"),
        ([1, None], "dtype object.*Every element must be"),
        ([2**70], "fits in 64 bits"),
        ({"a": 1}, "this dict"),
        ("text", "holds strings"),
        (np.array(["a"], np.dtypes.StringDType()), "holds strings"),
        (np.zeros(2, "M8[s]"), "datetime64.*The element types are bool, int8"),
        (np.zeros(2, "V2"), "V2"),
        (np.zeros(2, "i4,i4"), "f0"),
        (np.zeros(2, np.longdouble), "float128"),
        ([[1], [2, 3]], "ragged"),
        (np.ma.array([1, 2], mask=[0, 1]), "mask.*filled"),
        (Exporter(np.zeros(2), device=2), "not on the CPU.*device type is 2"),
        (Exporter(np.zeros(2, "M8[s]")), "DLPack only supports"),
        (NullExporter(np.zeros(2)), "a shape but no memory"),
        (NullExporter(np.zeros(())), "a shape but no memory"),
    ],
)
def test_a_refusal_names_the_line_and_the_cause(value, cause):
    with pytest.raises(DefinitionError, match=rf"(?s)^test_arrays.py:\d+: cannot use.*{cause}"):
        as_array(value)


def test_overlap_of_ordinary_views():
    data = np.zeros((4, 6))
    for view in data, data.T, data[::-1, ::4], data[0, 0, ...], np.broadcast_to(data[0], (1, 6)):
        assert not overlaps_itself(view)
    assert overlaps_itself(np.broadcast_to(data[0], (2, 6)))
    assert overlaps_itself(sliding_window_view(data[0], 2))
    assert not overlaps_itself(np.broadcast_to(data[0, :0], (2, 0)))
    assert not overlaps_itself(as_strided(data, (3, 2), (16, 24)))


@pytest.mark.parametrize("stride_unit", [1, 4])
def test_overlap_is_exact_at_any_strides(stride_unit):
    views = list(random_views(1000, stride_unit))
    assert list(map(overlaps_itself, views)) == list(map(shares_a_byte, views))
