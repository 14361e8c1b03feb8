"""The workloads in Halide, with hand schedules. A formula takes the arguments, and compiles.

The large triangular solve is left to the other peers.
"""

from functools import partial

from benchmarks.peers.in_halide import contractions, gradients, images, rows
from benchmarks.workload import Function

FORMULAS: dict[str, Function] = {
    "chain": rows.chain,
    "gelu": rows.gelu,
    "softmax": rows.softmax,
    "layer-norm": rows.layer_norm,
    "layer-norm-vjp": gradients.layer_norm,
    "lstm": rows.lstm,
    "lstm-vjp": gradients.lstm,
    "blur": images.blur,
    "blur: by vectors": partial(images.blur, per_vector=True),
    "harris": images.harris,
    "histogram": images.histogram,
    "moving-average": rows.moving_average,
    "nearest": contractions.nearest,
    "matmul": contractions.matmul,
    "convolution": partial(contractions.convolution, pixels=6),
    "convolution: 4 pixels": partial(contractions.convolution, pixels=4),
    "max-pool": images.max_pool,
    "attention": contractions.attention,
    "batched-solve": contractions.batched_solve,
}
