"""`Schedule`: the directives for one target, by stage."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import replace
from types import MappingProxyType

from vecdsl.errors import FormatError, ScheduleError, concise_methods, located, user_line
from vecdsl.schedule import formats
from vecdsl.schedule.caches import named_copies
from vecdsl.schedule.copies import written_through
from vecdsl.schedule.directives import CacheRead, Directive
from vecdsl.schedule.stage_schedule import StageSchedule, checked_name
from vecdsl.showing import Shown

TARGETS = ("cpu", "cuda")


@concise_methods
class Schedule(Shown):
    """How a kernel is computed on `target`. `s["stage"]` takes the directives, which chain.

        s = vd.Schedule()
        s["out"].split("y", 8).parallel("yo").vectorize("x", 16)
        s["rows"].compute_at("out", "yo")
        blur.with_schedule(s)(image)

    Stages that it does not mention are scheduled automatically around those that it does. Names
    are looked up when the kernel is compiled. `str(s)` is Python that rebuilds it as `s`.
    """

    def __init__(self, target: str = "cpu") -> None:
        if not isinstance(target, str) or target not in TARGETS:
            raise ScheduleError(
                located(
                    f"a schedule cannot be for the target {target!r}.\n"
                    "  Choose 'cpu', or 'cuda', which also governs the emulator."
                )
            )
        self._target = str(target)
        self._directives: list[Directive] = []
        self._mentioned: dict[str, str] = {}

    @property
    def target(self) -> str:
        """`"cpu"` or `"cuda"`."""
        return self._target

    @property
    def directives(self) -> tuple[Directive, ...]:
        """Every directive, in the order of the calls."""
        return tuple(self._directives)

    @property
    def mentioned(self) -> Mapping[str, str]:
        """Each stage that `s[...]` has named, in order, with the user's line that first did."""
        return MappingProxyType(self._mentioned)

    def __getitem__(self, stage: str) -> StageSchedule:
        """The directives of `stage`. Even with none, it is no longer scheduled automatically."""
        stage = checked_name(stage, "a stage")
        if stage not in self._mentioned:
            self._mentioned[stage] = user_line()
        return StageSchedule(stage, self._directives.append)

    def __contains__(self, stage: object) -> bool:
        return stage in self._mentioned

    # Python would otherwise iterate by trying s[0], s[1], ...
    __iter__ = None

    def copy(self) -> "Schedule":
        """An equal schedule that changes apart from this one."""
        made = Schedule(self._target)
        made._directives, made._mentioned = [*self._directives], {**self._mentioned}
        return made

    __copy__ = copy

    def _without(self, names: Collection[str]) -> "Schedule":
        """A copy that says nothing of the stages and arrays `names`, or of copies of them.

        The copies that are left take the numbers of those that have gone.
        """
        gone = set(names)
        reads = [each for each in self._directives if isinstance(each, CacheRead)]
        before = named_copies(reads, ())
        gone |= {name for name, each in before.items() if gone & {each.stage, each.source}}
        left = {name: each for name, each in before.items() if name not in gone}
        renamed = dict(zip(left, named_copies(left.values(), ()), strict=True))
        gone |= {f"{name}_out" for name in gone.intersection(written_through(self._directives))}
        made = Schedule(self._target)
        mentioned = self._mentioned.items()
        made._mentioned = {renamed.get(n, n): at for n, at in mentioned if n not in gone}
        for each in self._directives:
            own = {f: getattr(each, f) for f in ("stage", "host", "source") if hasattr(each, f)}
            if gone.isdisjoint(own.values()):
                made._directives.append(
                    replace(each, **{f: renamed.get(n, n) for f, n in own.items()})
                )
        return made

    def _leaving(self, names: Collection[str]) -> "Schedule":
        made = Schedule(self._target)
        made._mentioned = {name: at for name, at in self._mentioned.items() if name not in names}
        made._directives = [each for each in self._directives if each.stage not in names]
        return made

    def to_json(self) -> str:
        """Versioned JSON text, which `Schedule.from_json` reads."""
        return formats.to_json(self._target, self._chains())

    @classmethod
    def from_json(cls, text: str | bytes) -> "Schedule":
        """The schedule that `to_json` wrote. Damaged or newer text raises `FormatError`."""
        target, chains = formats.from_json(text)
        try:
            made = cls(target)
            for stage, directives in chains:
                builder = made[stage]
                for directive in directives:
                    arguments, keywords = formats.call_of(directive)
                    getattr(builder, directive.method)(*arguments, **keywords)
        except ScheduleError as error:
            cause = str(error).removeprefix(located(""))
            raise FormatError(located(f"damaged schedule: {cause}")) from None
        return made

    def __repr__(self) -> str:
        return formats.to_python(self._target, self._chains())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schedule):
            return NotImplemented
        return self._meaning() == other._meaning()

    def _meaning(self) -> object:
        return self._target, self._by_stage(), self._cache_reads()

    def _by_stage(self) -> dict[str, deque[Directive]]:
        found: dict[str, deque[Directive]] = {stage: deque() for stage in self._mentioned}
        for directive in self._directives:
            found[directive.stage].append(directive)
        return found

    def _cache_reads(self) -> deque[Directive]:
        """The only directives whose order across stages counts: it names the copies."""
        return deque(each for each in self._directives if isinstance(each, CacheRead))

    def _chains(self) -> list[formats.Chain]:
        """One chain for each stage, and more where a `cache_read` must wait for its turn."""
        waiting, turns = self._by_stage(), self._cache_reads()

        def chain(stage: str) -> formats.Chain:
            left, taken = waiting[stage], []
            while left and (not isinstance(left[0], CacheRead) or left[0] is turns[0]):
                taken.append(left.popleft())
                if isinstance(taken[-1], CacheRead):
                    turns.popleft()
            return stage, taken

        chains = [chain(stage) for stage in waiting]
        while turns:
            chains.append(chain(turns[0].stage))
        return chains


def leaving(schedule: Schedule, names: Collection[str]) -> Schedule:
    """`schedule` with the stages `names` left to be scheduled automatically."""
    return schedule._leaving(names)


def without(schedule: Schedule, names: Collection[str]) -> Schedule:
    """`schedule` for a part of its algorithm, from which `names` have gone."""
    return schedule._without(names) if names else schedule
