"""Arrays of other libraries in the stand-in driver's memory, each with a stream of its own."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np

from stand_in.driver import DRIVER
from vecdsl.runtime import dlpack


class Foreign:
    """A view of a copy of `base`, which is written only when its stream gets to it."""

    def __init__(self, base, view=lambda base: base, ordinal=0):
        self.stream, self.ordinal, self._view = DRIVER.new_stream(), ordinal, view
        self._address = DRIVER.new_memory(base.nbytes or 1, ordinal)
        memory = (ctypes.c_char * base.nbytes).from_address(self._address)
        self._base = np.frombuffer(memory, base.dtype).reshape(base.shape)
        self.array = view(self._base)  # The emulator's memory is the host's.
        self.write(base)

    def write(self, base):
        data = np.array(base, self._base.dtype)
        DRIVER.stream(self.stream).give(lambda: DRIVER.device.upload(self._address, data))

    def read(self):
        """The whole base, as its own stream sees it next."""
        DRIVER.stream(self.stream).finish()
        return self._base.copy()


class WithInterface(Foreign):
    """As CuPy's and Numba's."""

    @property
    def __cuda_array_interface__(self):
        return self.array.__array_interface__ | {"version": 3, "stream": self.stream}


class WithOldInterface(Foreign):
    @property
    def __cuda_array_interface__(self):
        return self.array.__array_interface__ | {"version": 2}


class WithDlpack(Foreign):
    """As TensorFlow's, which takes no stream and so orders nothing."""

    def __dlpack_device__(self):
        return dlpack.CUDA, self.ordinal

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream is not None:
            raise RuntimeError("it does not support DLPack export with a non-None stream")
        is_bfloat16 = self.array.dtype.name == "bfloat16"
        array = self.array.view(np.uint16) if is_bfloat16 else self.array
        capsule = array.__dlpack__(max_version=max_version)
        tensor = dlpack.tensor_in(capsule)
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = dlpack.BFLOAT if is_bfloat16 else tensor.code
        # An exporter may give part of the address as an offset.
        tensor.data, tensor.byte_offset = self._address, tensor.data - self._address
        return capsule


class Tensor(Foreign):
    """As PyTorch's, whose stream is not the tensor's but the thread's current one."""

    is_cuda, requires_grad, layout = True, False, "strided"

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.shape, self.dtype = self.array.shape, f"torch.{self.array.dtype}"

    def write(self, base):
        self.stream = _TORCH_STREAM
        super().write(base)

    def is_neg(self):
        return False

    def stride(self):
        return tuple(stride // self.array.itemsize for stride in self.array.strides)

    def get_device(self):
        return self.ordinal

    def data_ptr(self):
        return self.array.ctypes.data


class Parameter(Tensor):
    """As PyTorch's, which exports through DLPack only from the current card."""

    def __dlpack_device__(self):
        return dlpack.CUDA, self.ordinal

    def __dlpack__(self, **options):
        raise BufferError("it is not on the current card")


class _Torch:
    Tensor, strided, nn = Tensor, "strided", SimpleNamespace(Parameter=Parameter)
    _C = SimpleNamespace(_cuda_getCurrentRawStream=lambda ordinal: _TORCH_STREAM)


_TORCH_STREAM = DRIVER.new_stream()
sys.modules["torch"] = _Torch
