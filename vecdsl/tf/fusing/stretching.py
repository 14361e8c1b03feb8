"""Broadcasts that only the run can see, made explicit before a region's op.

In `x + y` with shapes `[None, 8]` and `[None, 8]`, either may turn out to have one row. A kernel
needs the two sizes to be equal, so its inputs are first broadcast to their common size. That
copies nothing if they have it already.

It is right as long as the region never shows the smaller size: in a result, or by a reduction.
"""

from collections.abc import Mapping, Sequence

import tensorflow as tf

from vecdsl.tf.fusing.facts import Facts
from vecdsl.tf.fusing.region import Region
from vecdsl.tf.fusing.sizes import Size, joined, static


def stretches(region: Region, facts: Facts) -> dict[Size, Size] | None:
    """What each size must be broadcast to, or None if that would change the results."""
    classes: list[set[Size]] = []
    for meeting in (each for step in region.steps.values() for each in step.meetings):
        apart = [each for each in classes if each.isdisjoint(meeting)]
        classes = [*apart, set(meeting).union(*[each for each in classes if each not in apart])]
    targets = {size: joined(each) for each in classes for size in each if size != joined(each)}
    shown = [
        *[size for each in region.outputs for size in facts.shape(each)],
        *[size for step in region.steps.values() for size in step.reduced],
    ]
    if any(isinstance(size, int) for size in targets) or not targets.keys().isdisjoint(shown):
        return None
    return targets


def stretched(
    inputs: Sequence[tf.Tensor], region: Region, targets: Mapping[Size, Size], facts: Facts
) -> list[tf.Tensor]:
    """`inputs`, which stand for the region's own, broadcast along the sizes in `targets`."""
    shapes = [facts.shape(each) for each in region.inputs]
    extents: dict[Size, tf.Tensor] = {}
    for tensor, shape in zip(inputs, shapes, strict=True):
        for axis, size in enumerate(shape):
            if not isinstance(size, int) and size not in extents and targets:
                extents[size] = tf.shape(tensor, tf.int64)[axis : axis + 1]
    for size, target in targets.items():
        if size in extents and not isinstance(target, int):
            so_far = extents.setdefault(target, extents[size])
            if so_far is not extents[size]:
                extents[target] = tf.broadcast_dynamic_shape(so_far, extents[size])

    found = []
    for tensor, shape in zip(inputs, shapes, strict=True):
        wanted = tuple(targets.get(size, size) for size in shape)
        if wanted != shape:
            parts = [
                tf.constant([n], tf.int64) if isinstance(n, int) else extents[n] for n in wanted
            ]
            tensor = tf.broadcast_to(tensor, tf.concat(parts, 0))
            tensor.set_shape(static(wanted))
        found.append(tensor)
    return found
