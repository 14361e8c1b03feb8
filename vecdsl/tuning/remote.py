"""The functions that an executor runs. A process keeps a station for each job that it serves."""

import enum
import threading
import time
from collections import deque
from typing import Any

from vecdsl import forking
from vecdsl.tuning.bench import machine_for
from vecdsl.tuning.job import Job
from vecdsl.tuning.station import Station

# A tuner that has gone cannot close its stations.
_IDLE_SECONDS = 20
# A worker that declined at once would be free for every task.
_DECLINING_SECONDS = 0.2


class Reply(enum.Enum):
    NEEDS_THE_JOB = enum.auto()
    OTHER_MACHINE = enum.auto()


class _Open:
    def __init__(self, job: Job) -> None:
        self.station, self.users = Station(job), 0
        self.timer: threading.Timer | None = None


_open: dict[str, _Open] = {}
# Jobs that are over, for which a task that comes late must start no process.
_ended: deque[str] = deque(maxlen=256)
_lock = forking.lock()


def machine(target: str, preferred: str | None, nonce: str) -> str:
    """Dask runs equal tasks only once, which `nonce` prevents."""
    if (kind := machine_for(target)) != preferred:
        time.sleep(_DECLINING_SECONDS)
    return kind


def serve(
    name: str,
    job: Job | None,
    place: tuple[str, str],
    call: tuple[str, tuple[Any, ...]],
    nonce: str,
) -> Any:
    """Call a method of the station of the job `name`, if this is the target and machine wanted."""
    if machine_for(place[0]) != place[1]:
        time.sleep(_DECLINING_SECONDS)
        return Reply.OTHER_MACHINE
    with _lock:
        if name not in _open and name not in _ended and job is not None:
            _open[name] = _Open(job)
        if (own := _open.get(name)) is None:
            return Reply.NEEDS_THE_JOB
        own.users += 1
        if own.timer:
            own.timer.cancel()
    try:
        return getattr(own.station, call[0])(*call[1])
    finally:
        with _lock:
            own.users -= 1
            if not own.users and name in _open:
                own.timer = threading.Timer(_IDLE_SECONDS, close, [name, "", True])
                own.timer.daemon = True
                own.timer.start()


def close(name: str, nonce: str = "", only_if_idle: bool = False) -> None:
    with _lock:
        if not only_if_idle:
            _ended.append(name)
        if name not in _open or (only_if_idle and _open[name].users):
            return
        own = _open.pop(name)
    if own.timer:
        own.timer.cancel()
    own.station.close()
