"""Choose the regions of a graph that become ops."""

from collections.abc import Mapping
from typing import NamedTuple

from vecdsl.tf.fusing import profit
from vecdsl.tf.fusing.dependences import Node
from vecdsl.tf.fusing.epilogues import epilogue
from vecdsl.tf.fusing.grouping import groups
from vecdsl.tf.fusing.region import Region, region_of
from vecdsl.tf.fusing.sizes import Size
from vecdsl.tf.fusing.stretching import stretches
from vecdsl.tf.fusing.survey import Survey


class Plan(NamedTuple):
    """Each region with its `stretches`, and for each other node why it is in none."""

    regions: dict[Region, Mapping[Size, Size]]
    refusals: dict[Node, str]


def plan(survey: Survey) -> Plan:
    refusals = survey.refusals | {
        node: "TensorFlow may fuse it with the contraction before it"
        for each in survey.order
        for node in epilogue(each, survey)
    }
    # A node that drops out may split its region, or free a neighbour to join another.
    while True:
        eligible = survey.translations.keys() - refusals.keys()
        regions = [region_of(each, survey) for each in groups(survey.order, survey.waits, eligible)]
        dropped = {node: why for each in regions for node, why in _dropped(each, survey).items()}
        if not dropped:
            break
        refusals |= dropped
    chosen: dict[Region, Mapping[Size, Size]] = {}
    for region in regions:
        targets = stretches(region, survey.facts) or {}
        if objection := profit.objection(region, survey.facts, bool(targets)):
            refusals |= dict.fromkeys(region.steps, objection)
        else:
            chosen[region] = targets
    return Plan(chosen, refusals)


def _dropped(region: Region, survey: Survey) -> dict[Node, str]:
    if ends := profit.loose_ends(region, survey):
        return dict.fromkeys(ends, "it rearranges elements, and no fused op reads them")
    targets = stretches(region, survey.facts)
    if targets is None or (targets and profit.objection(region, survey.facts, is_stretched=True)):
        why = "only the run can tell whether it broadcasts a size that is None"
        return {node: why for node, step in region.steps.items() if step.meetings}
    return {}
