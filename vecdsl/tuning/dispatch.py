"""Hand a job's tasks to an executor, and see that they run on one kind of machine."""

import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Executor, Future
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from vecdsl.errors import TargetError, located
from vecdsl.tuning import remote
from vecdsl.tuning.bench import machine_for
from vecdsl.tuning.job import Job
from vecdsl.tuning.remote import Reply

# For the first answer of any worker, and for the others' after it.
REACH_SECONDS, _STRAGGLER_SECONDS = 30, 0.5
_MOST_DECLINES = 100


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
        self._place = target, self._machine(target)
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
            reply = None if future.cancelled() or future.exception() else future.result()
            if task not in self.running:
                continue
            if not isinstance(reply, Reply):
                self.drop(task)
                yield task, future
            elif reply is Reply.NEEDS_THE_JOB:
                self._attempt(task, self._job)
            else:
                self._pass_on(task)

    def call(self, seconds: float | None, method: str, *arguments: Any) -> Any:
        """What the method gives. `seconds` is how long the workers may be silent."""
        task = self.start(method, *arguments)
        while True:
            attempts = set(task.attempts)
            for each, future in self.finished(seconds):
                if each is task:
                    return future.result()
            if seconds and task.attempts == attempts and not any(each.done() for each in attempts):
                raise _silence(seconds)

    def abandon(self) -> None:
        for task in list(self.running):
            self.drop(task)

    def close(self) -> None:
        """Workers that this does not reach close their stations when they have been idle."""
        self.abandon()
        remote.close(self._name)
        with suppress(TargetError):
            for _ in range(self.width):
                self._submit(remote.close, self._name, _nonce())

    def _pass_on(self, task: Task) -> None:
        """A lone task could go to the same idle worker each time, so every worker gets it."""
        task.declines += 1
        if task.declines > _MOST_DECLINES:
            raise TargetError(located(f"the workers of the kind {self._place[1]!r} have gone."))
        is_lone = self.running == {task} and not task.attempts
        for _ in range(self.width if is_lone else 1):
            self._attempt(task, None)

    def _attempt(self, task: Task, job: Job | None) -> None:
        call = task.method, task.arguments
        task.attempts.add(self._submit(remote.serve, self._name, job, self._place, call, _nonce()))

    def drop(self, task: Task) -> None:
        self.running.discard(task)
        for each in task.attempts:
            each.cancel()

    def _machine(self, target: str) -> str:
        asked = [self._submit(remote.machine, target, _nonce()) for _ in range(self.width)]
        if not futures.wait(asked, REACH_SECONDS, futures.FIRST_COMPLETED).done:
            for each in asked:
                each.cancel()
            raise _silence(REACH_SECONDS)
        done = futures.wait(asked, _STRAGGLER_SECONDS).done
        kinds = Counter(each.result() for each in done if not each.exception())
        with suppress(TargetError):
            if kinds and (own := machine_for(target)) in kinds:
                return own
        return str(kinds.most_common(1)[0][0] if kinds else done.pop().result())

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self._executor.submit(function, *arguments)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise TargetError(located(f"the executor takes no work: {cause}")) from error


def _nonce() -> str:
    return uuid.uuid4().hex


def _silence(seconds: float) -> TargetError:
    return TargetError(located(f"no worker of the executor answered within {seconds:.0f} s."))
