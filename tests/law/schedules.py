"""Draw a schedule for a program, as Python source, with a bias towards legal ones.

Stages are scheduled consumers first, so that each can be placed in loops that enclose all its
readers. A `reckless` schedule ignores dependences, which tests that the compiler refuses it.
"""

import itertools
import math
import re
from dataclasses import dataclass, field, replace

from law.terms import chance, pick

_SHAPING = ("split", "tile", "reorder", "fuse", "vectorize", "unroll", "defer")
_PLACING = (
    *("inline", "compute_root", "compute_at", "store_at", "compute_with"),
    *("join", "cache_read", "cache_write"),
)
_CONCURRENT = {"cpu": ("parallel",), "cuda": ("gpu_blocks", "gpu_threads", "gpu_tile")}

_HINTS = {"cpu": ("store_along", "stream", "prefetch"), "cuda": ("store_along",)}

# By the target of the schedule.
DIRECTIVES = {
    target: (*_SHAPING, *own, *_PLACING, *_HINTS[target]) for target, own in _CONCURRENT.items()
}

# A placement may compute a whole producer again at each step of its consumer. These bound the
# worst such work, and the copies of a loop's body, so that a slow case is a fault of the compiler.
MOST_WORK = 300_000_000
MOST_COPIES = 12


@dataclass(frozen=True)
class _Habits:
    """How many forms shape a stage's loops, and how often it is marked. The rest are percents."""

    forms: tuple[int, ...]
    fuse_weight: int
    markings: int
    left_alone: tuple[int, ...]
    unsplit: int
    streamed: int


_USUAL = _Habits((1, 0, 1, 2, 2, 3, 4), 2, 1, (10, 10, 10, 30, 30, 60, 100), 0, 25)
# Some faults need several directives on one loop, which the usual habits seldom draw.
_DENSE = _Habits((0, 1, 2, 3, 4, 5, 6), 6, 2, (0,), 50, 60)


@dataclass(frozen=True)
class Directive:
    stage: str
    name: str
    arguments: str

    @property
    def names(self):
        """Of its stage and of whatever it quotes."""
        return set(re.findall(r'"([a-z]+\d*)', str(self)))

    def __str__(self):
        return f's["{self.stage}"].{self.name}({self.arguments})'


@dataclass(frozen=True)
class Loop:
    """`kind` is free, reduce or ordered. `length` is known for the inner half of a split."""

    stage: str
    name: str
    kind: str
    length: int | None = None
    mark: str | None = None


@dataclass
class Stage:
    """`around` holds the loops of other stages that enclose this one's.

    A stage left to the automatic scheduler is not `mentioned`, and its loops are not known.
    """

    name: str
    loops: list[Loop]
    sites: list = field(default_factory=list)
    around: list[Loop] = field(default_factory=list)
    mentioned: bool = False
    inlined: bool = False
    repeats: float = 1

    @property
    def points(self):
        return max((site.points for site in self.sites), default=1000)

    @property
    def kinds(self):
        return {site.kind for site in self.sites}


def draw_schedule(rng, program, stages, target, dense=False):
    """Directives for `program`, whose `kernel.stages` are `stages`."""
    drawer = {"cpu": _Schedule, "cuda": _GpuSchedule}[target]
    return drawer(rng, program, stages, _DENSE if dense else _USUAL).draw()


def thinned(directives):
    """`directives` without those of each stage in turn, and then without each one."""
    for stage in dict.fromkeys(each.stage for each in reversed(directives)):
        yield tuple(each for each in directives if each.stage != stage)
    for at in reversed(range(len(directives))):
        yield directives[:at] + directives[at + 1 :]


def _quoted(*names):
    return ", ".join(f'"{name}"' for name in names)


def _shared(nests):
    """The loops with which all of `nests` begin."""
    columns = itertools.takewhile(lambda c: len(set(c)) == 1, zip(*nests, strict=False))
    return [column[0] for column in columns]


class _Schedule:
    most_work, hints = MOST_WORK, _HINTS["cpu"]

    def __init__(self, rng, program, stages, habits):
        self.rng, self.program, self.habits = rng, program, habits
        self.reckless = chance(rng, 8)
        self.directives, self.caches, self.guests, self.paired = [], {}, {}, set()
        self.copied_at, self.numbers = {}, itertools.count(1)
        self.outputs = {output.stage for output in program.outputs}
        self.stages = {name: Stage(name, []) for name in stages}
        self.homes = {}
        for site in program.sites:
            # The stages that captured a reduction's variable come before the one that owns it.
            owners = [name for name, loops in stages.items() if site.name in (name, *loops)]
            if owners:
                self.homes[site] = self.stages[owners[-1]]
                self.homes[site].sites.append(site)
        for name, loops in stages.items():
            stage = self.stages[name]
            stage.loops = [Loop(name, loop, self.kind(stage, loop)) for loop in loops]

    def kind(self, stage, loop):
        if any(loop in site.ordered for site in stage.sites):
            return "ordered"
        reducing = [site for site in stage.sites if site.kind in ("reduction", "scatter")]
        return "reduce" if loop[0] == "k" or any(loop in s.variables for s in reducing) else "free"

    def add(self, stage, name, arguments=""):
        stage.mentioned = True
        self.directives.append(Directive(stage.name, name, arguments))

    def draw(self):
        left_alone = self.rng.choice(self.habits.left_alone)
        for site in self.program.sites:
            if {site.name, site.sibling} <= self.stages.keys() and chance(self.rng, 45):
                self.join(*self.rng.sample([self.stages[site.name], self.stages[site.sibling]], 2))
        for stage in reversed(self.stages.values()):
            if stage.name in self.outputs and chance(self.rng, 8):
                self.cache_write(stage)
            if chance(self.rng, left_alone) or not self.place(stage) or stage.inlined:
                continue
            if not self.pair(stage):
                forms = [0, 0, 1] if self.defer(stage) else self.habits.forms
                for _ in range(self.rng.choice(forms)):
                    form = pick(self.rng, split=4, tile=3, reorder=4, fuse=self.habits.fuse_weight)
                    getattr(self, form)(stage)
                self.mark(stage)
            if chance(self.rng, 20):
                self.cache(stage)
        for stage in self.stages.values():
            if stage.mentioned and not stage.inlined:
                self.hint(stage)
        return self.directives

    def join(self, guest, host):
        """The host takes over the guest's sites, and so its reads and its readers."""
        if len(guest.loops) != len(host.loops) or "fold" in guest.kinds | host.kinds:
            return
        self.directives.append(Directive(guest.name, "join", _quoted(host.name)))
        self.homes |= dict.fromkeys(guest.sites, host)
        self.guests[host.name] = guest.name
        self.outputs |= {host.name} if guest.name in self.outputs else set()
        host.sites += guest.sites
        # It is scheduled after the readers of both, and before the producers of both.
        last = max(host.name, guest.name, key=list(self.stages).index)
        stages = [host if each.name == last else each for each in self.stages.values()]
        stages = [e for at, e in enumerate(stages) if e is not guest and e not in stages[at + 1 :]]
        self.stages = {each.name: each for each in stages}

    def hint(self, stage):
        """How the stage's memory is laid out, written and read."""
        rng, is_output = self.rng, stage.name in self.outputs
        axes = [v for site in stage.sites[:1] if site.kind != "scatter" for v in site.variables]
        axes = [axis for axis in axes if axis and self.kind(stage, axis) != "reduce"]
        if axes and not is_output and chance(rng, 30):
            self.add(stage, "store_along", _quoted(rng.choice(axes)))
        if "stream" in self.hints and is_output and chance(rng, self.habits.streamed):
            self.add(stage, "stream", rng.choice(["", "", "above=100"]))
        sources = [name for site in stage.sites for name in site.reads if name != "weights"]
        sources = [name for name in sources if name not in self.guests.values()]
        if "prefetch" in self.hints and sources and chance(rng, 15):
            self.add(stage, "prefetch", f'"{rng.choice(sources)}", {rng.choice([0, 64, 2**40])}')

    # Where a stage is computed.

    def readers(self, name):
        """The sites that use the stage or parameter `name`, other than its own."""
        own = self.stages[name].sites if name in self.stages else []
        sites = [site for site in self.homes if {name, self.guests.get(name)} & {*site.reads}]
        sites += [site.parent for site in own if site.kind in ("reduction", "fold")]
        return [site for site in sites if site in self.homes and site not in own]

    def nest(self, site):
        """The loops that are sure to enclose the body of `site`."""
        stage = self.homes[site]
        if stage.inlined:
            return self.common_nest(stage.name)
        # A whole-tensor expression may do its reading in stages that have no name in the source.
        indirect = site.kind == "whole" and not all(each.sites for each in self.stages.values())
        if indirect or not stage.mentioned:
            return []
        loops = stage.loops
        if site.kind not in ("reduction", "fold", "scatter"):
            inner = {loop for each in stage.sites if each is not site for loop in each.variables}
            last = "ordered" if "fold" in stage.kinds and inner else "reduce"
            loops = itertools.takewhile(lambda loop: loop.kind not in ("reduce", last), loops)
        loops = itertools.takewhile(lambda loop: loop.mark != "vectorize", loops)
        return stage.around + list(loops)

    def common_nest(self, name):
        cache = [self.caches[name]] if name in self.caches else []
        return _shared([self.nest(site) for site in self.readers(name)] + cache)

    def ordered_around(self, stage):
        """The loops of folds and recurrences whose bodies hold `stage`, which it cannot leave."""
        site, owners = stage.sites[0].parent if stage.sites else None, []
        while site:
            owners += [self.homes[site]] if site.ordered and site in self.homes else []
            site = site.parent
        return [loop for owner in owners for loop in owner.loops if loop.kind == "ordered"]

    def repeats(self, loop):
        """At most how often the body of `loop` runs, if its stage's loops are equally long."""
        owner = self.stages[loop.stage]
        return owner.repeats * owner.points ** ((owner.loops.index(loop) + 1) / len(owner.loops))

    def place(self, stage):
        """False if there is no good place, so that the stage is best left alone."""
        rng, tied = self.rng, self.ordered_around(stage)
        if stage.name in self.copied_at and stage.points**2 < self.most_work:
            self.add(stage, "compute_at", self.copied_at[stage.name])
            stage.repeats = stage.points
            return True
        nest = [] if stage.name in self.outputs else self.common_nest(stage.name)
        if self.reckless and chance(rng, 30):
            others = [each for each in self.stages.values() if each.mentioned and each.loops]
            nest, tied = rng.choice(others).loops if others else [], []
        depths = [
            depth
            for depth, loop in enumerate(nest, 1)
            if set(tied) <= set(nest[:depth]) and self.repeats(loop) * stage.points < self.most_work
        ]
        readers = [self.homes[site] for site in self.readers(stage.name)]
        reads = sum(each.repeats * each.points for each in readers)
        unnamed_map = not stage.sites and all(loop.kind == "free" for loop in stage.loops)
        inlinable = (
            (bool(readers) or unnamed_map)
            and stage.name not in (*self.outputs, *self.caches)
            and not stage.kinds & {"recurrence", "scatter"}
            and reads * stage.points < self.most_work
        )
        weights = {"root": 3 * (not tied), "at": 9 * bool(depths), "inline": 2 * inlinable}
        weights["inline"] *= 6 if "extend" in stage.kinds or unnamed_map else 1
        if not any(weights.values()):
            return False
        match pick(rng, **weights):
            case "inline":
                self.add(stage, "inline")
                stage.inlined, stage.repeats = True, max(reads, 1)
            case "at":
                self.compute_at(stage, nest[: rng.choice(depths)])
            case "root" if chance(rng, 40):
                self.add(stage, "compute_root")
        return True

    def compute_at(self, stage, nest):
        self.add(stage, "compute_at", _quoted(nest[-1].stage, nest[-1].name))
        stage.around, stage.repeats = nest, self.repeats(nest[-1])
        # Storage outside a parallel loop would be shared by its threads.
        threads = [
            at for at, loop in enumerate(nest) if loop.mark in ("parallel", *_CONCURRENT["cuda"])
        ]
        outer = nest[0 if self.reckless else max(threads, default=0) : -1]
        if outer and chance(self.rng, 50):
            loop = self.rng.choice(outer)
            self.add(stage, "store_at", _quoted(loop.stage, loop.name))

    def feeds(self, producer, consumer):
        waiting, seen = [producer], set()
        while waiting:
            readers = {self.homes[site].name for site in self.readers(waiting.pop().name)} - seen
            seen |= readers
            waiting += [self.stages[name] for name in readers]
        return consumer.name in seen

    def pair(self, stage):
        """Perhaps give `stage` the loops of an independent stage beside it, and share them."""
        names = [loop.name for loop in stage.loops if loop.kind == "free"]
        partners = [
            other
            for other in self.stages.values()
            if other is not stage
            and other.mentioned
            and not other.inlined
            and other.around == stage.around
            and other.sites[:1]
            and other.sites[0].kind == "func"
            and list(other.sites[0].variables) == names
            and other.name not in self.paired
            and (self.reckless or not self.feeds(stage, other))
        ]
        if not (names and partners and "func" in stage.kinds and chance(self.rng, 75)):
            return False
        other = self.rng.choice(partners)
        plain = len(other.sites) == 1
        if plain:
            for directive in [d for d in self.directives if d.stage == other.name]:
                if directive.name not in _PLACING:
                    self.add(stage, directive.name, directive.arguments)
            reducing = [loop for loop in stage.loops if loop.kind != "free"]
            stage.loops = [replace(loop, stage=stage.name) for loop in other.loops] + reducing
        theirs = [replace(loop, stage=stage.name) for loop in other.loops]
        shared = [loop for loop in _shared([stage.loops, theirs]) if loop.mark != "vectorize"]
        if shared:
            self.add(stage, "compute_with", _quoted(other.name, self.rng.choice(shared).name))
            self.paired |= {stage.name, other.name}
        return plain or bool(shared)

    def cache(self, stage):
        sources = [name for site in stage.sites for name in site.reads if name != "weights"]
        sources = [name for name in sources if name not in (*self.caches, *self.guests.values())]
        if not sources or not stage.mentioned:
            return
        source = self.rng.choice(sources)
        nest = _shared([self.nest(site) for site in stage.sites if source in site.reads])
        depths = [
            depth
            for depth, loop in enumerate(nest, 1)
            if loop.stage == stage.name and self.repeats(loop) * 5000 < self.most_work
        ]
        if depths:
            self.caches[source] = nest = nest[: self.rng.choice(depths)]
            self.add(stage, "cache_read", f'"{source}", at="{nest[-1].name}"')

    def cache_write(self, stage):
        """By itself it leaves the stage's loops to the automatic scheduler."""
        self.directives.append(Directive(stage.name, "cache_write", ""))
        free = [loop for loop in stage.loops if loop.kind == "free"]
        if free and stage.sites and not self.readers(stage.name) and chance(self.rng, 60):
            copy, loop = Stage(f"{stage.name}_out", []), self.rng.choice(free)
            if loop.name in stage.sites[0].variables:
                self.add(copy, "split", f'"{loop.name}", {self.factor()}')
                self.copied_at[stage.name] = _quoted(copy.name, f"{loop.name}o")

    # The loops of one stage.

    def defer(self, stage):
        """Perhaps move some of a recurrence's steps inside its reduction."""
        steps = [loop for loop in stage.loops if loop.kind == "ordered"]
        if "recurrence" not in stage.kinds or not steps or stage.loops[-1].kind != "reduce":
            return False
        if not chance(self.rng, 80):
            return False
        at, factor = stage.loops.index(steps[-1]), self.factor()
        outer, inner = self.halves(steps[-1], factor)
        stage.loops[at : at + 1] = [outer]
        stage.loops.append(inner)
        self.add(stage, "split", f'"{steps[-1].name}", {factor}')
        self.add(stage, "reorder", _quoted(*(loop.name for loop in stage.loops)))
        self.add(stage, "defer")
        return True

    def factor(self):
        odd = chance(self.rng, 20)
        return self.rng.choice([1, 6, 7, 32, 64] if odd else self.program.factors)

    def halves(self, loop, factor, names=None):
        outer, inner = names or (f"{loop.name}o", f"{loop.name}i")
        length = loop.length and math.ceil(loop.length / factor)
        return replace(loop, name=outer, length=length), replace(loop, name=inner, length=factor)

    def split(self, stage):
        if not stage.loops:
            return
        at, factor = self.rng.randrange(len(stage.loops)), self.factor()
        loop, names, into = stage.loops[at], None, ""
        if chance(self.rng, 15):
            names = f"u{next(self.numbers)}", f"v{next(self.numbers)}"
            into = f", into=({_quoted(*names)})"
        self.add(stage, "split", f'"{loop.name}", {factor}{into}')
        stage.loops[at : at + 1] = self.halves(loop, factor, names)

    def tile(self, stage):
        if len(stage.loops) < 2:
            return
        chosen = sorted(self.rng.sample(range(len(stage.loops)), 2))
        factors = {stage.loops[at]: self.factor() for at in chosen}
        halves = {loop: self.halves(loop, factor) for loop, factor in factors.items()}
        before = [half for loop in stage.loops for half in halves.get(loop, [loop])]
        outers, inners = zip(*halves.values(), strict=True)
        if self.rearrange(stage, before, [*outers, *inners]):
            self.add(stage, "tile", ", ".join(f"{loop.name}={n}" for loop, n in factors.items()))

    def reorder(self, stage):
        if len(stage.loops) < 2:
            return
        chosen = self.rng.sample(stage.loops, self.rng.randint(2, len(stage.loops)))
        if self.rearrange(stage, stage.loops, chosen):
            self.add(stage, "reorder", _quoted(*(loop.name for loop in chosen)))

    def rearrange(self, stage, before, chosen):
        """Put `chosen` in the places that they hold in `before`, unless that breaks an order."""
        replacements = iter(chosen)
        after = [next(replacements) if loop in chosen else loop for loop in before]
        loose = not any(site.mixes_free_axes for site in stage.sites) and not any(
            site.parent in stage.sites and site.kind == "inner func" for site in self.homes
        )
        for a, b in itertools.combinations(before, 2):
            kinds = {a.kind, b.kind}
            matters = "ordered" in kinds and not (loose and "free" in kinds)
            if matters and after.index(a) > after.index(b) and not self.reckless:
                return False
        stage.loops = after
        return True

    def fuse(self, stage):
        pairs = list(itertools.pairwise(stage.loops))
        pairs = [(a, b) for a, b in pairs if a.kind == b.kind or self.reckless]
        if pairs:
            (a, b), name = self.rng.choice(pairs), f"w{next(self.numbers)}"
            self.add(stage, "fuse", f'{_quoted(a.name, b.name)}, into="{name}"')
            at, length = stage.loops.index(a), a.length and b.length and a.length * b.length
            stage.loops[at : at + 2] = [replace(a, name=name, length=length)]

    def unmarked(self, stage, concurrent):
        """The loops that can take a mark, innermost first."""
        loops = stage.loops
        if concurrent and not self.reckless:
            if any(site.mixes_free_axes for site in stage.sites):
                loops = itertools.takewhile(lambda loop: loop.kind != "ordered", loops[::-1])
                loops = list(loops)[::-1]
            loops = [loop for loop in loops if loop.kind != "ordered"]
        return [loop for loop in reversed(loops) if loop.mark is None]

    def mark(self, stage):
        rng = self.rng
        for _ in range(self.habits.markings):
            if (loops := self.unmarked(stage, True)) and chance(rng, 55):
                loop = rng.choice(loops) if chance(rng, 25) else loops[0]
                lanes = rng.choice([4, 8, 16, self.factor()])
                self.mark_lanes(stage, loop, "vectorize", 32, lanes)
        copies = math.prod(e.length or MOST_COPIES for e in stage.around if e.mark == "unroll")
        if (loops := self.unmarked(stage, False)) and copies <= 4 and chance(rng, 30):
            most = MOST_COPIES // copies
            self.mark_lanes(stage, rng.choice(loops), "unroll", most, rng.randint(2, min(most, 4)))
        self.mark_concurrent(stage)

    def mark_concurrent(self, stage):
        rng = self.rng
        if (loops := self.unmarked(stage, True)) and chance(rng, 10 if stage.around else 40):
            self.mark_whole(stage, rng.choice(loops) if chance(rng, 35) else loops[-1], "parallel")

    def mark_whole(self, stage, loop, mark):
        self.add(stage, mark, _quoted(loop.name))
        stage.loops[stage.loops.index(loop)] = replace(loop, mark=mark)

    def mark_lanes(self, stage, loop, mark, most, factor):
        """Vectorize or unroll `loop`: as a rule whole if it is known to be short, or else split."""
        at = stage.loops.index(loop)
        is_whole = loop.length and loop.length <= most and not chance(self.rng, 20)
        may_be_long = self.habits.unsplit and most >= MOST_COPIES
        if is_whole or (may_be_long and chance(self.rng, self.habits.unsplit)):
            self.mark_whole(stage, loop, mark)
        else:
            self.add(stage, mark, f'"{loop.name}", {min(factor, most)}')
            outer, inner = self.halves(loop, min(factor, most))
            stage.loops[at : at + 1] = outer, replace(inner, mark=mark)


class _GpuSchedule(_Schedule):
    # The emulator checks every access, and may run a statement in each of a block's threads.
    most_work, hints = MOST_WORK // 300, _HINTS["cuda"]

    def mark_concurrent(self, stage):
        rng, is_inside = self.rng, any(loop.mark in _CONCURRENT["cuda"] for loop in stage.around)
        if chance(rng, 25) and not is_inside and self.gpu_tile(stage):
            return
        for mark, percent, usual in (("gpu_threads", 70, 0), ("gpu_blocks", 70, -1)):
            percent //= 7 if is_inside and mark == "gpu_blocks" else 1
            for _ in range(rng.choice([1, 1, 2, 3]) * chance(rng, percent)):
                if loops := self.unmarked(stage, True):
                    loop = rng.choice(loops) if chance(rng, 30) else loops[usual]
                    self.mark_whole(stage, self.narrowed(stage, loop, mark), mark)

    def narrowed(self, stage, loop, mark):
        """As a rule, threads get the inner half of a split."""
        if mark != "gpu_threads" or loop.length or chance(self.rng, 35):
            return loop
        at, factor = stage.loops.index(loop), self.factor()
        self.add(stage, "split", f'"{loop.name}", {factor}')
        stage.loops[at : at + 1] = self.halves(loop, factor)
        return stage.loops[at + 1]

    def gpu_tile(self, stage):
        loops = self.unmarked(stage, True)[::-1][: self.rng.randint(1, 2)]
        factors = {loop: self.factor() for loop in loops}
        halves = {}
        for loop, factor in factors.items():
            outer, inner = self.halves(loop, factor)
            halves[loop] = replace(outer, mark="gpu_blocks"), replace(inner, mark="gpu_threads")
        before = [half for loop in stage.loops for half in halves.get(loop, [loop])]
        after = [pair[side] for side in (0, 1) for pair in halves.values()]
        if not loops or not self.rearrange(stage, before, after):
            return False
        self.add(stage, "gpu_tile", ", ".join(f"{loop.name}={n}" for loop, n in factors.items()))
        return True
