"""The order of the passes that lead from a plan to code."""

from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.lang.sizes import stand_ins
from vecdsl.lower import arguments
from vecdsl.lower.carrying import carried
from vecdsl.lower.converting import with_short_conversions
from vecdsl.lower.cuda.function import Function
from vecdsl.lower.cuda.launches import divided
from vecdsl.lower.cuda.mapping import Host
from vecdsl.lower.cutting import cut
from vecdsl.lower.filling import filled
from vecdsl.lower.flatten import flattened
from vecdsl.lower.gathering import gathered
from vecdsl.lower.hoisting import hoisted
from vecdsl.lower.naming import with_names
from vecdsl.lower.partition import partitioned
from vecdsl.lower.peeling import peeled
from vecdsl.lower.realize import realized
from vecdsl.lower.simplify import simplified
from vecdsl.lower.statements import Block
from vecdsl.lower.turning import turned
from vecdsl.lower.variant import Variant
from vecdsl.lower.vouching import vouched
from vecdsl.schedule.plan import Plan
from vecdsl.target import Gpu, Target


def loops(plan: Plan, target: Target) -> Block:
    """The loop nest as the schedule describes it."""
    return simplified(realized(plan, target), plan.safe.sizes)


def flat_loops(
    nest: Block, safe: SafeAlgorithm, variant: Variant, target: Target, functions: list[Function]
) -> Block:
    """`nest` with its edges split off, and with one offset for each load.

    For a GPU that is only the host's part, and what it launches is added to `functions`.
    """
    arrays = [
        *arguments.inputs(safe.algorithm, variant),
        *arguments.outputs(safe.algorithm, variant),
    ]
    nest = nest if isinstance(target, Gpu) else with_names(nest)
    nest = partitioned(nest, safe.sizes, variant.estimates)
    strides = {array.buffer: array.strides for array in arrays}
    if not isinstance(target, Gpu):
        nest = filled(peeled(nest, safe.sizes), safe.sizes, target)
        nest = with_short_conversions(nest, safe.sizes)
        flat = flattened(nest, strides, target, stand_ins(safe.algorithm))
        flat = cut(gathered(hoisted(flat)), target)
        return vouched(carried(turned(flat, target), target))
    aligned = frozenset(array.buffer for array in arrays if array.is_aligned)
    return divided(nest, Host(target, safe.sizes, strides, aligned), functions)
