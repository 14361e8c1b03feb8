"""Choose the producers that a stage's blocks compute for themselves, in rows or in tiles."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

from vecdsl.autoschedule.boxes import Box, Factors, box_bytes, length
from vecdsl.autoschedule.gpu.contractions import contraction_for
from vecdsl.autoschedule.gpu.sharing import FEW_TERMS, Sharing, sharing_for
from vecdsl.autoschedule.gpu.traffic import Traffic, power_of_two
from vecdsl.autoschedule.members import Candidate, members
from vecdsl.autoschedule.steering import NO_YES
from vecdsl.lang.stages import Func, is_open_ended
from vecdsl.schedule.plan import is_map
from vecdsl.schedule.widths import USUAL_THREADS

# In the units of `Model.work`: a launch, and a byte's trip to global memory and back.
_LAUNCH, _BYTE = 1 << 20, 4
# More shared memory for each thread would leave a multiprocessor with too few of them.
_BYTES_PER_THREAD = 128
# A thread with one element has nothing to read in vectors, so longer rows win a tie.
_WITHOUT_VECTORS = 0.9
_TILE_ROWS, _TILE_COLUMNS, _TILE_POINTS = 16, 64, 1024
_LONGEST_LONE_ROW, _PER_THREAD = 1 << 15, 8
_TEAMS = (32, 64, 128, 256, 512, 1024)


@dataclass(frozen=True)
class Fusion:
    """`threads` compute the `members` for each tile. A tile whose `factors` are all 1 is a row.

    `partners` are other outputs that have the same rows, along the variables given.
    """

    factors: Factors = field(default_factory=dict)
    partners: Mapping[str, Factors] = field(default_factory=dict)
    members: Mapping[str, Box] = field(default_factory=dict)
    threads: int = 1
    gain: float = 0

    @property
    def is_by_rows(self) -> bool:
        return set(self.factors.values()) == {1}


def fusion_for(
    leader: Traffic, sharing: Sharing, free: Set[str], siblings: Sequence[Traffic] = ()
) -> Fusion:
    """The members of a reduction can only be in the teams that its `sharing` gives it."""
    axes, stage = leader.axes, leader.stage
    if not axes or not isinstance(stage, Func) or sharing.blocks > 1 or is_open_ended(stage):
        return Fusion()
    if sharing.team > 1:
        return _trial(leader, Fusion(dict.fromkeys(axes, 1), threads=sharing.team), free)
    trials = [Fusion()]
    for rank in range(len(axes), 0, -1) if not leader.ranges else ():
        width, rows = leader.count(axes[rank:]), leader.count(axes[:rank])
        if width <= _LONGEST_LONE_ROW or rows >= leader.model.target.cores:
            alike = [each for each in siblings if _rows(each, rank) == (_rows(leader, rank) or ())]
            for partners in ([], alike) if alike else ([],):
                trials.append(_by_rows(leader, partners, rank, free))
    if leader.terms <= FEW_TERMS and not leader.constant:
        sides = [_TILE_ROWS, _TILE_COLUMNS] if len(axes) > 1 else [_TILE_POINTS]
        if all(length(leader.box[var]) >= _TILE_ROWS for var in axes[-2:]):
            sides = [
                leader.model.unless_set(stage, f"tile {var.attr}", (n, n // 2, 2 * n, 4 * n), n)
                for var, n in zip(axes[-2:], sides, strict=True)
            ]
            factors = dict.fromkeys(axes, 1) | dict(zip(axes[-2:], sides, strict=True))
            trials.append(_trial(leader, Fusion(factors, threads=USUAL_THREADS), free))
    return max(trials, key=lambda each: each.gain)


def _rows(each: Traffic, rank: int) -> list[tuple[int, bool]] | None:
    """Stages that are cut alike have equal ones. A guessed length does not match a known one."""
    stage, model = each.stage, each.model
    if not is_map(stage) or each.units:
        return None
    return [(length(each.box[var]), model.is_fixed(stage, var)) for var in each.axes[:rank]]


def _by_rows(leader: Traffic, partners: Sequence[Traffic], rank: int, free: Set[str]) -> Fusion:
    """The team is as large as the row, or the longest of the reductions in it, can use."""
    factors, *others = (dict.fromkeys(each.axes[:rank], 1) for each in (leader, *partners))
    cut = Fusion(factors, {e.stage.name: own for e, own in zip(partners, others, strict=True)})
    model, found = leader.model, _trial(leader, replace(cut, threads=USUAL_THREADS), free)
    parts = [Traffic(model.stages[name], box, model) for name, box in found.members.items()]
    points = max(
        [each.count(each.axes[rank:]) for each in (leader, *partners)]
        + [each.elements * each.terms for each in parts]
    )
    threads = 1 if points <= FEW_TERMS // 2 else power_of_two(points / _PER_THREAD)
    threads = model.unless_set(leader.stage, "row's threads", _TEAMS, min(threads, USUAL_THREADS))
    return _trial(leader, replace(cut, threads=threads), free)


def _trial(leader: Traffic, cut: Fusion, free: Set[str]) -> Fusion:
    """`cut` with its members and its gain."""
    gain_of = partial(_gain, leader, cut.is_by_rows, [_BYTES_PER_THREAD * cut.threads])
    cuts = {leader.stage.name: cut.factors, **cut.partners}
    boxes, gains = members(leader.model, cuts, free, gain_of)
    gain = sum(gains.values()) + _LAUNCH * len(cut.partners) if gains else 0
    if cut.threads == 1 and len(cut.factors) == len(leader.axes):
        gain *= _WITHOUT_VECTORS
    return replace(cut, members={name: boxes[name] for name in gains}, gain=gain)


def _gain(leader: Traffic, is_by_rows: bool, left: list[int], member: Candidate) -> float:
    """`left` holds the bytes of shared memory that earlier members have not taken."""
    stage, model = member.stage, leader.model
    whole = model.whole(stage)
    is_small = box_bytes(stage, member.box) <= left[0]
    is_fixed = all(a.var in member.cut or model.is_fixed(stage, a.var) for a in stage.axes)
    if not is_small or not is_fixed or not _suits(Traffic(stage, whole, model), is_by_rows):
        return 0
    extra = member.tiles * model.work(stage, member.box) - model.work(stage, whole)
    gain = _LAUNCH + _BYTE * box_bytes(stage, whole) - max(extra, 0)
    if (fuses := model.pick(stage, "fuse", NO_YES)) is not None:
        gain = max(gain, _LAUNCH) * fuses
    left[0] -= box_bytes(stage, member.box) if gain > 0 else 0
    return gain


def _suits(member: Traffic, is_by_rows: bool) -> bool:
    """Whether a stage would run as well inside a block as in a grid of its own."""
    stage = member.stage
    if not isinstance(stage, Func) or stage.order or member.constant or is_open_ended(stage):
        return False
    if contraction_for(member):
        return False
    sharing = sharing_for(member)
    is_row = is_by_rows and sharing.team > 1 and sharing.blocks == 1
    return is_row or member.terms <= FEW_TERMS
