"""The choices of the automatic schedule that a tuner can take over."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar, cast

Setting: TypeAlias = str | int | bool
S = TypeVar("S", bound=Setting)

NO_YES = (False, True)


class Knob(NamedTuple):
    """One choice that is made for `stage`. The first of its options leaves the plainest loops."""

    stage: str
    options: tuple[Setting, ...]


class Steering:
    """Answers the scheduler with `settings`, and notes each knob that it comes to.

    A knob with no setting is left to the scheduler, unless the steering `is_plain`. A setting
    need not be legal: the schedule that comes of it is checked like a user's.
    """

    def __init__(self, settings: Mapping[str, Setting] = {}, is_plain: bool = False) -> None:
        self._settings, self._is_plain = settings, is_plain
        self.knobs: dict[str, Knob] = {}
        # The estimated cycles of each stage that has loops of its own.
        self.work: dict[str, float] = {}

    def pick(self, stage: str, choice: str, options: Sequence[S]) -> S | None:
        """One of `options`, or None if the scheduler is to decide."""
        name = f"{stage}: {choice}"
        known = self.knobs[name].options if name in self.knobs else ()
        self.knobs[name] = Knob(stage, tuple(dict.fromkeys((*known, *options))))
        if (setting := self._settings.get(name)) in options:
            return cast(S, setting)
        return options[0] if self._is_plain else None
