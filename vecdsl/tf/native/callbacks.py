"""Load the op's native code, answer its calls into Python, and hold its nodes."""

import _thread
import atexit
import ctypes
import os
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from ctypes import c_int32, c_int64, c_void_p
from typing import Any

import tensorflow as tf
from llvmlite import ir

from vecdsl.errors import Error, TargetError
from vecdsl.runtime import native
from vecdsl.target import Machine
from vecdsl.tf import hooks
from vecdsl.tf.native.call_ir import GATE_SYMBOL, PUBLISH_SYMBOL
from vecdsl.tf.native.node import Node
from vecdsl.tf.native.records import GATE, MESSAGE_BYTES, mirror
from vecdsl.tf.program import parse

_CREATE = ctypes.CFUNCTYPE(c_int32, c_void_p, c_int64, ctypes.POINTER(c_void_p), c_void_p)
_CONSULT = ctypes.CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, c_int32, c_void_p)
_PUBLISH = ctypes.PYFUNCTYPE(None, c_void_p, c_void_p)


class Callbacks:
    """For one kind of device: the code that `define` writes, with nodes of the class `kind`."""

    def __init__(
        self,
        name: str,
        define: Callable[[ir.Module, Machine], None],
        kind: type[Node[Any]],
        imports: Mapping[str, int],
    ) -> None:
        self.nodes: dict[int, Node[Any]] = {}
        self._kind = kind
        self._sweep_at = 0
        self._functions = (
            _CREATE(lambda *arguments: _reporting(self._create, *arguments)),
            _CONSULT(lambda *arguments: _reporting(self._consult, *arguments)),
        )
        create, consult = (ctypes.cast(each, c_void_p).value for each in self._functions)
        self._gate = mirror(GATE)(create=create, consult=consult)
        imports = {**imports, **hooks.ADDRESSES, GATE_SYMBOL: ctypes.addressof(self._gate)}
        self.library = native.permanent(name, define, imports)
        self._publish = _PUBLISH(self.library.address(PUBLISH_SYMBOL))
        # TensorFlow's threads may still run nodes, and delete them, after the interpreter is gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        atexit.register(self._close)
        # A child has none of the threads that were inside, so its exit must not wait for them.
        os.register_at_fork(after_in_child=lambda: setattr(self._gate, "inside", 0))

    def _create(self, text: int, length: int, result: "ctypes._Pointer[c_void_p]") -> None:
        node = self._kind(parse(ctypes.string_at(text, length)), self._publish)
        with native.LOCK:
            # Sweeping each time their number has doubled costs a constant for each node.
            if len(self.nodes) >= self._sweep_at:
                self.nodes = {at: n for at, n in self.nodes.items() if not n.record.released}
                self._sweep_at = 2 * len(self.nodes)
            self.nodes[ctypes.addressof(node.record)] = node
        result[0] = ctypes.addressof(node.record)

    def _consult(self, node: int, arrays: int, code: int | None, status: int) -> None:
        self.nodes[node].consult(arrays, code, status)

    def _close(self) -> None:
        """A thread that asked for the GIL during shutdown would be killed inside TensorFlow."""
        self._gate.closed = 1
        time.sleep(0.001)
        while self._gate.inside:
            time.sleep(0.001)


def _reporting(action: Callable[..., None], *arguments: int) -> int:
    """Run `action`, and turn its error into a code and a message, which is the last argument."""
    *own, message = arguments
    try:
        action(*own)
    except TargetError as error:
        code, text = tf.errors.INTERNAL, str(error)
    except Error as error:
        code, text = tf.errors.INVALID_ARGUMENT, str(error)
    except MemoryError as error:
        code, text = tf.errors.RESOURCE_EXHAUSTED, str(error)
    except Exception:
        code, text = tf.errors.INTERNAL, f"a bug in vecdsl:\n{traceback.format_exc(-8)}"
    except BaseException as error:
        code, text = tf.errors.CANCELLED, f"compiling was ended by {type(error).__name__}."
        if isinstance(error, KeyboardInterrupt):
            # It cannot pass through TensorFlow, so it is sent again once this frame is gone.
            threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        return 0
    data = text.encode(errors="replace")[: MESSAGE_BYTES - 1].decode(errors="ignore").encode()
    ctypes.memmove(message, data + b"\0", len(data) + 1)
    return int(code)
