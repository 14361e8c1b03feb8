"""Hand a job's tasks to an executor, and see that they run on one kind of machine."""

import re
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from vecdsl.errors import Error, TargetError, located
from vecdsl.tuning import remote
from vecdsl.tuning.bench import machine_for
from vecdsl.tuning.job import Job
from vecdsl.tuning.remote import Reply

# For the first answer of any worker, for the others' after it, and for their farewells.
REACH_SECONDS, _STRAGGLER_SECONDS, _CLOSING_SECONDS = 30, 5, 2
# How often all workers may decline a task, and how often one that a run needs may be lost.
_MOST_DECLINES, _MOST_LOSSES = 20, 3
# What `located` puts first.
_LINE = re.compile(r"^[^:\n]+(:|, line )\d+: ")


class Unserved(TargetError):
    """The executor has no worker that will do a task."""


@dataclass(eq=False)
class Task:
    """A call of a method of `Station`."""

    method: str
    arguments: tuple[Any, ...]
    attempts: set[Future[Any]] = field(default_factory=set)
    declines: int = 0


class Dispatcher:
    """The kind of machine is this one's if a worker has it, and else the most common one."""

    def __init__(self, executor: Executor, width: int, job: Job, target: str) -> None:
        self.width, self._executor, self._job, self._name = width, executor, job, _nonce()
        self.machine = self._machine(target)
        self._place = target, self.machine
        self.running: set[Task] = set()

    def start(self, method: str, *arguments: Any) -> Task:
        task = Task(method, arguments)
        self._attempt(task, None)
        self.running.add(task)
        return task

    def finished(self, seconds: float | None) -> Iterator[tuple[Task, Future[Any]]]:
        """The tasks that have ended, once any worker has answered or `seconds` have passed."""
        owners = {future: task for task in self.running for future in task.attempts}
        for future in futures.wait(owners, seconds, futures.FIRST_COMPLETED).done:
            task = owners[future]
            task.attempts.discard(future)
            reply = None if _failure(future) else future.result()
            if task not in self.running:
                continue
            if not isinstance(reply, Reply):
                self.drop(task)
                yield task, future
            elif reply is Reply.NEEDS_THE_JOB:
                self._attempt(task, self._job)
            elif not task.attempts:
                self._pass_on(task)

    def call(self, seconds: float | None, method: str, *arguments: Any) -> Any:
        """What the method gives. `seconds` is how long the workers may be silent."""
        for _ in range(_MOST_LOSSES):
            future = self._awaited(self.start(method, *arguments), seconds)
            if (error := _failure(future)) is None:
                return future.result()
            if isinstance(error, Error | MemoryError):
                raise error if _LINE.match(str(error)) else type(error)(located(str(error)))
        raise _unserved("the kernel could not be timed", error)

    def drop(self, task: Task) -> None:
        self.running.discard(task)
        for each in task.attempts:
            each.cancel()

    def drop_waiting(self) -> None:
        """Drop the tasks that have not begun, if the executor tells them apart. Dask's does not."""
        if any(each.running() for task in self.running for each in task.attempts):
            for task in list(self.running):
                if all(each.cancel() for each in task.attempts):
                    self.drop(task)

    def abandon(self) -> None:
        for task in list(self.running):
            self.drop(task)

    def close(self) -> None:
        """Workers that this does not reach close their stations when they have been idle.

        It waits, since Dask prints a traceback for each task that its client's end cuts off.
        """
        self.abandon()
        remote.close(self._name)
        with suppress(Unserved):
            closes = [self._submit(remote.close, self._name, _nonce()) for _ in range(self.width)]
            futures.wait(closes, _CLOSING_SECONDS)

    def _awaited(self, task: Task, seconds: float | None) -> Future[Any]:
        while True:
            attempts = set(task.attempts)
            for each, future in self.finished(seconds):
                if each is task:
                    return future
            if seconds and task.attempts == attempts and not any(each.done() for each in attempts):
                raise _silence(seconds)

    def _pass_on(self, task: Task) -> None:
        """A lone task could go to the same idle worker each time, so every worker gets it.

        Beside other tasks a decline means little, since they may keep the right workers busy.
        """
        is_lone = self.running == {task}
        task.declines += is_lone
        if task.declines > _MOST_DECLINES:
            raise Unserved(located(f"the workers of the kind {self.machine!r} have gone."))
        for _ in range(self.width if is_lone else 1):
            self._attempt(task, None)

    def _attempt(self, task: Task, job: Job | None) -> None:
        call = task.method, task.arguments
        task.attempts.add(self._submit(remote.serve, self._name, job, self._place, call, _nonce()))

    def _machine(self, target: str) -> str:
        own = own_machine(target)
        asked = {self._submit(remote.machine, target, own, _nonce()) for _ in range(self.width)}
        waiting, kinds, end = asked, Counter[str](), time.monotonic() + REACH_SECONDS
        while waiting and own not in kinds and (left := end - time.monotonic()) > 0:
            done, waiting = futures.wait(waiting, left, futures.FIRST_COMPLETED)
            kinds.update(each.result() for each in done if not _failure(each))
            end = min(end, time.monotonic() + _STRAGGLER_SECONDS) if kinds else end
        if kinds:
            # The rest may finish. Dask prints a traceback for a task that is cancelled as it ends.
            return own if own and own in kinds else kinds.most_common(1)[0][0]
        for each in waiting:
            each.cancel()
        if errors := [error for each in asked - waiting if (error := _failure(each))]:
            raise _unserved(f"no worker can run kernels on {target!r}", errors[0])
        raise _silence(REACH_SECONDS)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self._executor.submit(function, *arguments)
        except Exception as error:
            raise _unserved("the executor takes no work", error) from error


def own_machine(target: str) -> str | None:
    """This machine's kind, if it has the target."""
    try:
        return machine_for(target)
    except TargetError:
        return None


def _failure(future: Future[Any]) -> BaseException | None:
    return futures.CancelledError("it was cancelled") if future.cancelled() else future.exception()


def _nonce() -> str:
    return uuid.uuid4().hex


def _unserved(problem: str, error: BaseException | None) -> Unserved:
    cause = _LINE.sub("", " ".join(str(error).split())) or type(error).__name__
    return Unserved(located(f"{problem}: {cause}"))


def _silence(seconds: float) -> Unserved:
    return Unserved(located(f"no worker of the executor answered within {seconds:.0f} s."))
