"""The schedules among which Optuna chooses: those that knobs give, or a user's template."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeAlias

from vecdsl.autoschedule.steering import Setting
from vecdsl.errors import ScheduleError, located
from vecdsl.schedule import Schedule
from vecdsl.tuning.job import Candidate, Survey

Template: TypeAlias = Callable[[Callable[[str, Iterable[Any]], Any]], Schedule]

# Gives one of the options for a name. A name always has the same options.
Suggest: TypeAlias = Callable[[str, Sequence[Setting]], Setting]

_AUTOMATIC = "(automatic)"
# Stages with less of the work than this, or beyond the heaviest few, keep their automatic loops.
_LEAST_SHARE, _MOST_STAGES, _MOST_INLINED = 0.02, 8, 16
# From the plain loops, this many trials set every knob but the switches and the lanes.
_WIDE_TRIALS = 32


class Space(Protocol):
    """Runs in spaces of the same `name` share a history. `firsts` are tried before any other."""

    name: str
    firsts: list[Candidate]

    def candidate(self, suggest: Suggest, best: Candidate | None, number: int) -> Candidate:
        """`best` is the fastest so far, unless the baseline is, and `number` counts the trials."""

    def score(self, gain: float, speedup: float) -> float:
        """What to maximize, given the speeds over the rival and over the baseline."""


class Knobs:
    """A trial turns one or two knobs of the best schedule so far. The scheduler does the rest.

    Optuna chooses the knobs and their settings. A schedule with many knobs set at random is hardly
    ever as fast as the automatic one.

    The plain loops are far from any good schedule, and nearly all that is near them is slow to
    time. So their search starts with lanes where the scheduler would put them, and sets many knobs.
    """

    def __init__(self, survey: Survey, given: Schedule, is_plain: bool) -> None:
        self._origin = Candidate(Schedule(given.target).to_json(), {}, is_plain)
        self.name, self.firsts = "knobs", [self._origin] * bool(given.mentioned)
        ranked = sorted(survey.work, key=lambda name: -survey.work[name])[:_MOST_STAGES]
        stages = {name for name in ranked if survey.work[name] >= _LEAST_SHARE}
        inlined = [name for name, knob in survey.knobs.items() if knob.stage not in survey.work]
        self._options = {
            name: (*knob.options, *[_AUTOMATIC] * (not is_plain))
            for name, knob in survey.knobs.items()
            if len(knob.options) > 1 and (knob.stage in stages or name in inlined[:_MOST_INLINED])
        }
        # After the plainest option, the others come in the order of the scheduler's estimates.
        self._lanes = {
            name: each[1] for name, each in self._options.items() if name.endswith(": lanes")
        }

    def candidate(self, suggest: Suggest, best: Candidate | None, number: int) -> Candidate:
        best = best or self._origin
        names: list[Any] = list(self._options)
        if best.is_plain and number < _WIDE_TRIALS:
            best = replace(best, settings={**best.settings, **self._lanes})
            names = [n for n in names if len(self._options[n]) > 2 and n not in self._lanes]
        elif names:
            count = suggest("knobs turned", (1, 2))
            names = [suggest(f"knob {n}", names) for n in range(int(count))]
        settings = {**best.settings, **{name: suggest(name, self._options[name]) for name in names}}
        kept = {name: each for name, each in sorted(settings.items()) if each != _AUTOMATIC}
        return replace(best, settings=kept)

    def score(self, gain: float, speedup: float) -> float:
        return gain


class Templated:
    """The first trial takes the first option of each choice."""

    def __init__(self, template: Template, target: str) -> None:
        self._template, self._target = template, target
        self.firsts = [self._filled(lambda name, positions: 0)]
        self.name = self.firsts[0].start

    def candidate(self, suggest: Suggest, best: Candidate | None, number: int) -> Candidate:
        return self._filled(suggest)

    def score(self, gain: float, speedup: float) -> float:
        return speedup

    def _filled(self, suggest: Suggest) -> Candidate:
        chosen: dict[str, Setting] = {}

        def choose(name: str, given: Iterable[Any]) -> Any:
            if not (options := list(given)):
                raise ScheduleError(located(f"the template's choice {name!r} has no options."))
            option = options[int(suggest(f"{name} of {len(options)}", range(len(options))))]
            chosen[str(name)] = option if isinstance(option, Setting) else repr(option)
            return option

        schedule = self._template(choose)
        if not isinstance(schedule, Schedule) or schedule.target != self._target:
            wanted = f"a vd.Schedule for {self._target!r}"
            raise ScheduleError(located(f"a template returns {wanted}, not {schedule!r:.60}."))
        return Candidate(schedule.to_json(), chosen)
