"""Run scripts in another process, so that a crash or a hang is a verdict like any other."""

import faulthandler
import gc
import multiprocessing
import os
import re
import signal
import tempfile
import threading
import time
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from law.cases import executed
from law.slopes import RoughError
from law.steps import ExcessiveError
from vecdsl.errors import ScheduleError

FAILURES = ("wrong", "error", "crash", "hang")
UNJUDGED = ("rough", "slow", "excessive")

_TICK = 0.1
_COMPILING = re.compile(
    r"vecdsl/((?:analysis|auto\w+|index|lang|lower|schedule|runtime/emulator/toolchain)\b\S+)\","
    r" line (\d+)"
)


@dataclass(frozen=True)
class Verdict:
    """`summary` is one line, and `cases` counts what an accepted script has checked.

    `kind` is accepted, refused, one of `FAILURES`, slow for a compilation that is past its time,
    excessive for a schedule that asks for too many steps to be run, or rough where finite
    differences or rounding cannot tell. `seconds` is the CPU time that it took.
    """

    kind: str
    summary: str = ""
    details: str = ""
    cases: int = 0
    seconds: float = 0


class StoppedError(Exception):
    """The worker was told to stop before it had a verdict."""


def judge(script):
    """Run `script` in this process."""
    try:
        scope = executed(script)
    except ScheduleError as error:
        return Verdict("refused", " ".join(str(error).split()))
    except ExcessiveError as error:
        return Verdict("excessive", str(error))
    except RoughError as error:
        return Verdict("rough", str(error))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [frame for frame in frames if f"{os.sep}vecdsl{os.sep}" in frame.filename]
        place = f" ({os.path.basename(ours[-1].filename)}:{ours[-1].lineno})" if ours else ""
        kind = "wrong" if isinstance(error, AssertionError) and not ours else "error"
        summary = f"{type(error).__name__}{place}: {' '.join(str(error).split())}"
        return Verdict(kind, summary[:200], traceback.format_exc())
    return Verdict("accepted", cases=scope["calls"].passed if "calls" in scope else 1)


def _serve(connection, folder):
    # A signal to the whole group is the parent's to act on: here it would look like a crash.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.environ["VECDSL_CACHE_DIR"] = str(folder / "cache")
    # Parallel loops are to be shared among threads even on one core.
    os.environ.setdefault("VECDSL_NUM_THREADS", "3")
    gc.freeze()
    gc.set_threshold(50_000)
    with (folder / "stack").open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGUSR1, stack)
        connection.send("ready")
        while True:
            try:
                script = connection.recv()
            except EOFError:
                return
            before = sum(os.times()[:4])
            verdict = judge(script)
            connection.send(replace(verdict, seconds=sum(os.times()[:4]) - before))


def _cpu_seconds(pid):
    """Of a process and its descendants, such as the emulator's compiler. 0 if it is gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    own = sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return own + sum(map(_cpu_seconds, children))


class Worker:
    """A process with a kernel cache of its own, started again whenever it is lost.

    A script may use `seconds` of CPU time, or wait for as long without using any. Time during
    which the processes are paused, or others have the CPU, does not count.
    """

    def __init__(self, seconds=60, stopping=None):
        self.seconds, self.stopping = seconds, stopping or threading.Event()
        self.process = None

    def __enter__(self):
        self.folder = tempfile.TemporaryDirectory(prefix="vecdsl-law-")
        return self

    def __exit__(self, *_):
        self.stop()
        self.folder.cleanup()

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["vecdsl.names", __name__])
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, Path(self.folder.name)))
        self.process.start()
        theirs.close()
        self.connection.recv()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.join()
            self.connection.close()
            self.process = None

    def judge(self, script):
        try:
            if self.process is None:
                self.start()
            self.connection.send(script)
            if (verdict := self._overrun()) is None:
                return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            code = self.process.exitcode
            cause = signal.Signals(-code).name if code < 0 else f"exit {code}"
            verdict = Verdict("crash", cause, self._stack())
        self.stop()
        self._stop_if_told()
        return verdict

    def verdict_of(self, trial):
        verdict = self.judge(trial.script)
        if verdict.kind == "refused" and not trial.may_be_refused:
            return Verdict("error", f"the automatic schedule was refused: {verdict.summary}")
        return verdict

    def _overrun(self):
        """Wait for an answer. A verdict if none comes in time."""
        first = used = _cpu_seconds(self.process.pid)
        # Ticks are counted and no clock is read, so a pause of any length is one tick.
        idle_ticks = 0
        self._stop_if_told()
        while not self.connection.poll(_TICK):
            self._stop_if_told()
            before, used = used, _cpu_seconds(self.process.pid)
            idle_ticks = idle_ticks + 1 if used == before else 0
            if idle_ticks * _TICK > self.seconds:
                return Verdict("hang", f"idle for {self.seconds} s", self._current_stack())
            if used - first > self.seconds:
                stack, spent = self._current_stack(), f"no answer in {self.seconds} s of CPU time"
                if place := _COMPILING.search(stack):
                    spent += f", at {place[1]}:{place[2]}"
                return Verdict("slow" if place else "hang", spent, stack, seconds=used - first)
        return None

    def _stop_if_told(self):
        if self.stopping.is_set():
            raise StoppedError

    def _current_stack(self):
        os.kill(self.process.pid, signal.SIGUSR1)
        for _ in range(5):
            time.sleep(_TICK)
        return self._stack()

    def _stack(self):
        path = Path(self.folder.name) / "stack"
        return path.read_text(errors="replace") if path.exists() else ""
