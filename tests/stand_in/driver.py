"""What the stand-in driver does: it runs kernels on the emulator, as late as CUDA would allow.

Work waits in its stream until something depends on it, so a missing wait gives a wrong result.

Importing this module replaces the driver for the whole process. It also serves as a plugin:

    VECDSL_TEST_TARGET=cuda pytest -p stand_in.driver tests/gpu
"""

import atexit
import ctypes
import itertools
import threading
from collections import Counter, defaultdict, deque
from dataclasses import dataclass

import numpy as np

from stand_in.building import load_library
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.runtime.cuda import card, nvrtc
from vecdsl.runtime.emulator import emulator

LEGACY = 1
_OUT_OF_MEMORY, _REFUSED = 2, 1
_WORD = ctypes.c_uint64
_HOOK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(_WORD), ctypes.c_int)


class Stream:
    def __init__(self):
        self._pending, self.given = deque(), 0

    def give(self, work):
        self._pending.append(work)
        self.given += 1

    def finish(self, count=None):
        """Do the first `count` pieces of work, or all."""
        while self._pending and (count is None or self.given - len(self._pending) < count):
            self._pending.popleft()()


@dataclass
class Allocation:
    memory: object
    size: int
    ordinal: int
    context: int


@dataclass
class Function:
    module: int
    name: str
    most_shared: int = 48 << 10


class Driver:
    """Methods that take addresses answer `libcuda.c`. `calls` counts them by name."""

    def __init__(self):
        self.library, self.device = load_library(), emulator()
        self.calls, self.refusals, self.capacity = Counter(), [], 1 << 32
        self.allocations, self.modules, self._functions, self._events = {}, {}, {}, {}
        self._streams, self._sources, self._launchers = defaultdict(Stream), {}, {}
        self._handles, self._lock = itertools.count(1000), threading.RLock()
        self._hook = _HOOK(self._answer)
        self.connect(True)
        atexit.register(self.connect, False)
        card.binary_of = self._binary_of

    def connect(self, is_connected):
        address = ctypes.cast(self._hook, ctypes.c_void_p).value if is_connected else None
        ctypes.c_void_p.in_dll(self.library, "hook").value = address

    def set_cards(self, count):
        ctypes.c_int.in_dll(self.library, "cards").value = count

    @property
    def card(self):
        """The card whose context is current on this thread, or -1."""
        return self.library.current_card()

    @property
    def held(self):
        return sum(each.size for each in self.allocations.values())

    def stream(self, handle):
        return self._streams[handle or LEGACY]

    def new_stream(self):
        """One that does not wait for the default stream, as PyTorch's and JAX's do not."""
        return next(self._handles)

    def new_memory(self, size, ordinal, context=None):
        if size + self.held > self.capacity:
            raise MemoryError
        memory = self.device.allocate(size)
        self.allocations[memory.address] = Allocation(memory, size, ordinal, context or ordinal + 1)
        return memory.address

    def allocate(self, result, size):
        assert size
        address = self.new_memory(size, self.card, self.library.current_context())
        _WORD.from_address(result).value = address

    def free(self, address):
        self.synchronize(self.card)
        del self.allocations[address]

    def locate(self, result, address):
        ctypes.c_int.from_address(result).value = self._holding(address).ordinal

    def find_context(self, result, address):
        _WORD.from_address(result).value = self._holding(address).context if address else 0

    def upload(self, to, source, size):
        data = np.frombuffer(ctypes.string_at(source, size), np.uint8)
        self.stream(LEGACY).give(lambda: self.device.upload(to, data))

    def download(self, to, source, size):
        self.stream(LEGACY).finish()
        self.device.download(np.frombuffer((ctypes.c_char * size).from_address(to), "u1"), source)

    def copy(self, to, source, size):
        data = np.empty(size, np.uint8)
        self.stream(LEGACY).give(lambda: self.device.download(data, source))
        self.stream(LEGACY).give(lambda: self.device.upload(to, data))

    def synchronize(self, ordinal):
        for stream in list(self._streams.values()):
            stream.finish()

    def new_event(self, result):
        _WORD.from_address(result).value = next(self._handles)

    def record(self, event, handle):
        self._events[event] = self.stream(handle), self.stream(handle).given

    def wait(self, handle, event):
        stream, count = self._events[event]
        self.stream(handle).give(lambda: stream.finish(count))

    def load(self, result, image):
        # The second card's code must be for sm_80.
        source, cubin = self._sources[threading.get_ident(), ("sm_90", "sm_80")[self.card]]
        assert ctypes.string_at(image, len(cubin)) == cubin
        _WORD.from_address(result).value = handle = next(self._handles)
        self.modules[handle] = source, self.card

    def unload(self, module):
        del self.modules[module]

    def find(self, result, module, name):
        _WORD.from_address(result).value = handle = next(self._handles)
        self._functions[handle] = Function(module, ctypes.string_at(name).decode())

    def allow_shared(self, function, size):
        self._functions[function].most_shared = size

    def launch(self, handle, x, y, z, threads, shared, stream, parameters, size):
        function = self._functions[handle]
        source, ordinal = self.modules[function.module]
        assert ordinal == self.card
        assert shared <= function.most_shared
        key = source, DeviceFunction(function.name, size // 8, threads, shared)
        if key not in self._launchers:
            (self._launchers[key],) = self.device.load(source, [key[1]])
        packed = ctypes.string_at(parameters, size)
        self.stream(stream).give(lambda: self._launchers[key]((x, y, z), packed))

    def _holding(self, address):
        (found,) = (x for start, x in self.allocations.items() if 0 <= address - start < x.size)
        return found

    def _binary_of(self, source, architecture):
        """The emulator needs the source of a module, and the driver is given only its code."""
        binary = nvrtc.binary_of(source, architecture)
        self._sources[threading.get_ident(), architecture] = source, binary.cubin
        return binary

    def _answer(self, name, words, count):
        try:
            with self._lock:
                self.calls[name.decode()] += 1
                getattr(self, name.decode())(*words[:count])
        except MemoryError:
            return _OUT_OF_MEMORY
        except Exception as error:
            self.refusals.append(f"{name.decode()}: {error!r}")
            return _REFUSED
        return 0


DRIVER = Driver()
