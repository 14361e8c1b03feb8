"""A card for TensorFlow's own GPU device, on which the emulator runs our kernels.

Import this before TensorFlow, in a process of its own. It replaces CUDA's libraries.
"""

import atexit
import ctypes
import importlib.util
import itertools
import subprocess
import tempfile
import threading
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np

from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime.cuda import nvrtc
from vecdsl.runtime.emulator.device import Emulator
from vecdsl.target import GPUS

_HOOK = ctypes.CFUNCTYPE(
    ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int
)
_REFUSED = 1

# TensorFlow has no GPU unless it can open all of these.
_LIBRARIES = """
    cuda.so.1 cudart.so.12 cublas.so.12 cublasLt.so.12 cufft.so.11 cusolver.so.11 cusparse.so.12
    cudnn.so.9 nvidia-ml.so.1
"""

# These only have to succeed.
_IDLE = """
    cuInit cuEventQuery cuStreamWaitEvent cuMemCreate cuMemMap cuMemSetAccess cuMemsetD32Async
    cudaSetDevice cudaDeviceGetStreamPriorityRange cudaGetLastError cuStreamQuery
    nvmlInit_v2 nvmlSystemGetDriverVersion nvmlDeviceGetHandleByPciBusId_v2
    nvmlDeviceGetCurrPcieLinkGeneration nvmlDeviceGetCurrPcieLinkWidth nvmlDeviceGetFieldValues
"""


def _load_libraries():
    tensorflow = Path(importlib.util.find_spec("tensorflow").origin).parent
    with tempfile.TemporaryDirectory() as folder:
        idle = Path(folder, "idle.c")
        idle.write_text("".join(f"int {name}(void) {{ return 0; }}\n" for name in _IDLE.split()))
        include = tensorflow / "include/third_party/gpus/cuda/include"
        inputs, loaded = ["-I", include, Path(__file__).with_name("driver.c"), idle], []
        for name in _LIBRARIES.split():
            built = Path(folder, f"lib{name}")
            options = ["-shared", "-fPIC", f"-Wl,-soname,{built.name},--no-as-needed,-Bsymbolic"]
            subprocess.run(["gcc", *options, *inputs, "-o", built], check=True)
            loaded.append(ctypes.CDLL(str(built)))
            # The others only pass on the functions of the first.
            inputs = [Path(folder, "libcuda.so.1")]
    return loaded[0]


def _write(address, word):
    ctypes.c_uint64.from_address(address).value = word


def _bytes_at(address, size):
    return np.frombuffer((ctypes.c_char * size).from_address(address), np.uint8)


class Driver:
    """Public methods that take addresses answer `driver.c`. `calls` counts them by name."""

    def __init__(self):
        self._library, self._device = _load_libraries(), Emulator(GPUS["sm_80"])
        self.calls, self.refusals, self.streams = Counter(), [], set()
        self.memory, self.modules, self._sources = {}, {}, {}
        self._functions, self._most_shared, self._launchers = {}, {}, {}
        self._pending, self._handles = defaultdict(deque), itertools.count(1)
        self._lock, self._hook = threading.RLock(), _HOOK(self._answer)
        place = ctypes.c_void_p.in_dll(self._library, "hook")
        place.value = ctypes.cast(self._hook, ctypes.c_void_p).value
        atexit.register(setattr, place, "value", None)

    @property
    def tensorflows_stream(self):
        """Where TensorFlow last launched a kernel of its own."""
        return ctypes.c_void_p.in_dll(self._library, "tensorflows_stream").value

    def binary_of(self, source, architecture):
        """The emulator needs the source of a module, and the driver is given only its code."""
        assert architecture == "sm_80"
        binary = nvrtc.binary_of(source, architecture)
        self._sources[ctypes.cast(binary.cubin, ctypes.c_void_p).value] = source
        return binary

    def finish(self, stream):
        """0 stands for all streams."""
        for pending in [self._pending[stream]] if stream else list(self._pending.values()):
            while pending:
                pending.popleft()()

    def allocate(self, result, size):
        memory = self._device.allocate(size + 255)
        address = -(-memory.address // 256) * 256
        self.memory[address] = memory
        _write(result, address)

    def free(self, address):
        del self.memory[address]

    def upload(self, to, source, size):
        self._device.upload(to, _bytes_at(source, size))

    def download(self, to, source, size, stream):
        self._pending[stream].append(lambda: self._device.download(_bytes_at(to, size), source))

    def copy(self, to, source, size, stream):
        data = np.empty(size, np.uint8)
        self._pending[stream].append(lambda: self._device.download(data, source))
        self._pending[stream].append(lambda: self._device.upload(to, data))

    def load(self, result, image):
        _write(result, handle := next(self._handles))
        self.modules[handle] = self._sources[image]

    def unload(self, module):
        assert not any(self._pending.values())
        del self.modules[module]

    def find(self, result, module, name):
        _write(result, handle := next(self._handles))
        self._functions[handle] = module, ctypes.string_at(name).decode()

    def allow_shared(self, function, size):
        self._most_shared[function] = size

    def launch(self, handle, x, y, z, threads, shared, stream, parameters, size):
        module, name = self._functions[handle]
        assert shared <= self._most_shared.get(handle, 48 << 10)
        key = self.modules[module], DeviceFunction(name, size // 8, threads, shared)
        if key not in self._launchers:
            (self._launchers[key],) = self._device.load(key[0], [key[1]])
        packed = ctypes.string_at(parameters, size)
        self.streams.add(stream)
        self._pending[stream].append(lambda: self._launchers[key]((x, y, z), packed))

    def _answer(self, name, words, count):
        try:
            with self._lock:
                self.calls[name.decode()] += 1
                getattr(self, name.decode())(*words[:count])
        except Exception as error:
            self.refusals.append(f"{name.decode()}: {error!r}")
            return _REFUSED
        return 0


DRIVER = Driver()


def _start():
    """Give TensorFlow a small pool on the card."""
    import tensorflow as tf

    from vecdsl.tf.native import gpu_node

    (card,) = tf.config.list_physical_devices("GPU")
    pool = tf.config.LogicalDeviceConfiguration(memory_limit=16)
    tf.config.set_logical_device_configuration(card, [pool])
    gpu_node.binary_of = DRIVER.binary_of


_start()
