"""Where another arrangement, or a block at a time, may beat the program's own formula."""

from functools import partial

import numpy as np

from benchmarks.tuning.mixed import programs
from benchmarks.tuning.mixed.programs import WORKLOADS
from benchmarks.workload import Array, Function, as_tuple


def _in_blocks(formula: Function, rows: int, batched: int, *arrays: Array) -> tuple[Array, ...]:
    """Only the first `batched` arrays have the batch's axis."""
    block = lambda first: [each[first : first + rows] for each in arrays[:batched]]
    firsts = range(0, len(arrays[0]), rows)
    parts = [as_tuple(formula(*block(first), *arrays[batched:])) for first in firsts]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _response_norm_vjp(x: Array, gain: Array, bias: Array, dy: Array) -> tuple[Array, ...]:
    dx, d_gain, d_bias = np.empty_like(x), np.zeros_like(gain), np.zeros_like(bias)
    dot = partial(np.einsum, "nijc,nijc->nc")
    for n in range(len(x)):
        own = slice(n, n + 1)
        dx[own], gains, biases = programs.response_norm_vjp_in(np, x[own], gain, bias, dy[own], dot)
        d_gain += gains
        d_bias += biases
    return dx, d_gain, d_bias


def _optical_flow(u: Array, v: Array, *derivatives: Array) -> tuple[Array, Array]:
    wide, flow = [np.pad(each, 1, "edge") for each in (u, v)], (np.empty_like(u), np.empty_like(v))
    for i in range(0, len(u), 32):
        strips = [each[i : i + 34] for each in wide] + [each[i : i + 32] for each in derivatives]
        flow[0][i : i + 32], flow[1][i : i + 32] = programs.optical_flow_by(np.asarray, *strips)
    return flow


def _late_interaction(query: Array, passages: Array) -> Array:
    """With the passages' tokens last, each maximum is over a contiguous run."""
    matches = query @ passages.reshape(-1, query.shape[1]).T
    firsts = np.arange(0, matches.shape[1], passages.shape[1])
    return np.maximum.reduceat(matches, firsts, 1).sum(0)


FORMULAS: dict[str, Function] = {
    "theta-e: logarithms": partial(
        _in_blocks, partial(programs.theta_e_by_logarithms_in, np), 1, 3
    ),
    "router: blocks": partial(_in_blocks, WORKLOADS["router"].formula, 1024, 1),
    "interactions-vjp: products": partial(
        _in_blocks, partial(programs.interactions_vjp_by_products_in, np), 128, 3
    ),
    "response-norm-vjp: images": _response_norm_vjp,
    "optical-flow: blocks": _optical_flow,
    "cooccurrence: blocks": partial(_in_blocks, WORKLOADS["cooccurrence"].formula, 32, 1),
    "late-interaction: tokens last": _late_interaction,
    "grouped-convolution: images": partial(
        _in_blocks, WORKLOADS["grouped-convolution"].formula, 1, 1
    ),
}
