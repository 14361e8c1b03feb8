"""Choose how a stage's loops are built."""

from collections.abc import Callable, Sequence

from vecdsl.analysis.sites import Domain
from vecdsl.lang.build import product
from vecdsl.lang.stages import Fold, Func, Reduce, Scatter, Stage
from vecdsl.lower.nests.atomics import scattering_atomically
from vecdsl.lower.nests.counting import Stretch
from vecdsl.lower.nests.endings import end_early
from vecdsl.lower.nests.folds import folding
from vecdsl.lower.nests.header import Header
from vecdsl.lower.nests.reductions import reduction
from vecdsl.lower.nests.results import plain
from vecdsl.lower.nests.scatters import scattering
from vecdsl.lower.nests.skeleton import Skeleton
from vecdsl.lower.nests.staircases import lift_guard, skip_tiles
from vecdsl.lower.nests.supports import support_of
from vecdsl.schedule.nests import Nest
from vecdsl.schedule.widths import natural_lanes
from vecdsl.target import Gpu, Target

# A parallel reduction has the same chunks however many threads run it, and so the same result.
_CHUNKS_PER_CORE, _MOST_CHUNKS = 4, 256
# Each chunk of a scatter has a whole copy of the result. With more chunks than cores, a core that
# is held up does not hold up the others, so a small result has more.
_MOST_COPIES, _FEW_ELEMENTS = 16, 4096


def skeleton_of(
    stage: Stage,
    nest: Nest,
    region: Sequence[Stretch],
    machine: Target,
    is_finished: Callable[[str], bool],
    domain_of: Callable[[str], Domain | None],
    late: Reduce | None,
    is_a_host: bool,
) -> Skeleton:
    """The loops that compute `region` of `stage`, which has had its producers inlined.

    `is_finished` tells which of its sources are complete before any of them starts, and
    `domain_of` where they can be read, if they are stored. The terms of `late` are taken in just
    before each element is stored. It `is_a_host` if others are placed at its unrolled loops.
    """
    if isinstance(stage, Scatter):
        header = Header(stage, nest, region)
        lengths = [each.extent for each in region[len(stage.indices) :]]
        if isinstance(machine, Gpu):
            skeleton = scattering_atomically(header, lengths)
        else:
            size = product(lengths)
            is_small = size.op == "const" and size.attr <= _FEW_ELEMENTS
            copies = min(machine.cores * (2 * _CHUNKS_PER_CORE if is_small else 1), _MOST_COPIES)
            lanes = natural_lanes(stage, machine)
            skeleton = scattering(header, lengths, copies, lanes, is_finished)
    elif stage.reduction is None:
        return plain(stage, nest, region)
    elif isinstance(stage.reduction, Fold):
        return folding(Header(stage, nest, region), stage.reduction)
    else:
        header, skeleton = _reducing(stage, nest, region, machine, domain_of, late, is_a_host)
    end_early(skeleton, header, is_finished)
    return skeleton


def _reducing(
    stage: Func,
    nest: Nest,
    region: Sequence[Stretch],
    machine: Target,
    domain_of: Callable[[str], Domain | None],
    late: Reduce | None,
    is_a_host: bool,
) -> tuple[Header, Skeleton]:
    on_cpu = not isinstance(machine, Gpu)
    stage, lifted = lift_guard(stage, nest, domain_of) if on_cpu else (stage, None)
    assert isinstance(stage.reduction, Reduce)
    support, reduce = support_of(stage.reduction)
    header = Header(stage, nest, region, support)
    chunks = min(_CHUNKS_PER_CORE * machine.cores, _MOST_CHUNKS)
    skeleton = reduction(header, reduce, chunks, late, machine, is_a_host)
    if lifted is not None:
        skip_tiles(skeleton, header, lifted)
    return header, skeleton
