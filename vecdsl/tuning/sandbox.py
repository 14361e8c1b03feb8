"""A process that holds one object and calls its methods, and whose crash or hang harms no other.

It is a new interpreter, so that it inherits no threads or GPU context, and does not run the user's
script again.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from vecdsl.errors import Error, located
from vecdsl.jit.records.using import SETTING

_START_SECONDS = 120


class Lost(Exception):
    """The process has died."""


class Late(Lost):
    """The process did not answer in time, and was killed."""


class Sandbox:
    """Any thread may `close` it, which ends a call that is under way."""

    def __init__(self) -> None:
        self.is_holding = False
        self._pipe, theirs = Pipe()
        with theirs:
            # In a session of its own it gets no Ctrl-C. It ends when its input is closed.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"import {__name__} as s; s.serve({theirs.fileno()})"],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), SETTING: "0"},
                start_new_session=True,
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def hold(self, make: Callable[..., object], *arguments: Any) -> None:
        """Make the object."""
        self._ask((make, arguments), _START_SECONDS)
        self.is_holding = True

    def call(self, limit: float | None, method: str, *arguments: Any) -> Any:
        """What the object's method gives or raises within `limit` seconds."""
        return self._ask((method, arguments), limit)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        self._process.stdin.close()

    def _ask(self, request: object, limit: float | None) -> Any:
        try:
            self._pipe.send(request)
            if not self._pipe.poll(limit):
                self.close()
                raise Late(f"it took more than {limit:.1f} s")
            result, error = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            status = self._process.returncode
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            raise Lost(f"its process ended: {cause}") from None
        if error is not None:
            raise error
        return result


def serve(descriptor: int) -> None:
    """The first request makes the object."""
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    pipe, held = Connection(descriptor), None
    while True:
        try:
            what, arguments = pipe.recv()
        except (EOFError, OSError):
            os._exit(0)
        try:
            if held is None:
                held, result = what(*arguments), None
            else:
                result = getattr(held, what)(*arguments)
        except (Error, AssertionError) as error:
            # The innermost line outside vecdsl is here the one that started this process.
            pipe.send((None, type(error)(str(error).removeprefix(located("")))))
        except Exception as error:
            pipe.send((None, error))
        else:
            pipe.send((result, None))


def _end_with_the_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)
