"""How a schedule is refused: the user's line, the cause, and the choices that would work."""

from collections.abc import Collection, Iterable

from vecdsl.errors import ScheduleError, located


def refusal(line: str, cause: str, *details: str) -> ScheduleError:
    return ScheduleError(located("\n  ".join([cause, *details]), line or None))


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def require_stage(name: str, stages: Collection[str], line: str) -> None:
    if name not in stages:
        raise refusal(line, f"there is no stage {name!r}.", f"Stages: {listed(stages)}")
