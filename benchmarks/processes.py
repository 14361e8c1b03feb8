"""Fresh interpreters to measure in."""

import multiprocessing
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

T = TypeVar("T")


def in_new_process(function: Callable[..., T], *arguments: object, seconds: float = 1800) -> T:
    """The process shares no threads, heap or compiled code with this one. May raise `Failure`."""
    worker = Worker()
    try:
        worker.start(seconds, function, *arguments)
        return worker.result()
    finally:
        worker.stop()


class Failure(Exception):
    """Its first line says why a call gave no result."""


class Worker:
    """A process whose calls may raise, crash or hang. After that, the next call gets a new one.

    An error on a GPU may spoil the context, so not even a process that merely raised is kept.
    """

    def __init__(self) -> None:
        self._process: BaseProcess | None = None

    def start(self, seconds: float, function: Callable[..., Any], *arguments: object) -> None:
        """Begin a call that may take `seconds`. The last one's `result` must have been taken."""
        if self._process is None or not self._process.is_alive():
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        self._seconds, self._deadline = seconds, time.monotonic() + seconds
        self._pipe.send((function, arguments))

    def result(self) -> Any:
        try:
            if self._pipe.poll(max(0, self._deadline - time.monotonic())):
                value = self._pipe.recv()
            else:
                value = Failure(f"it took more than {self._seconds:g} s")
        except (EOFError, ConnectionError):
            value = Failure(f"its process ended with status {self.stop()}")
        if isinstance(value, Failure):
            self.stop()
            raise value
        return value

    def stop(self) -> int | None:
        """End the process, and give its exit status."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self._pipe.close()
        return process.exitcode


def _serve(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # An interrupted owner stops its workers.
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            value = function(*arguments)
        except Exception as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())
            value = Failure(f"{cause}\n{traceback.format_exc()}")
        pipe.send(value)
