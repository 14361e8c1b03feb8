"""The workloads by name. Importing them takes only NumPy and vecdsl."""

from benchmarks.workloads import (
    attention,
    blur,
    convolution,
    harris,
    histogram,
    layer_norm,
    lstm,
    maps,
    matmul,
    moving_average,
    nearest,
    pooling,
    softmax,
    triangular,
)

WORKLOADS = {
    "chain": maps.CHAIN,
    "gelu": maps.GELU,
    "softmax": softmax.WORKLOAD,
    "layer-norm": layer_norm.FORWARD,
    "layer-norm-vjp": layer_norm.BACKWARD,
    "lstm": lstm.FORWARD,
    "lstm-vjp": lstm.BACKWARD,
    "blur": blur.WORKLOAD,
    "harris": harris.WORKLOAD,
    "histogram": histogram.WORKLOAD,
    "moving-average": moving_average.WORKLOAD,
    "nearest": nearest.WORKLOAD,
    "matmul": matmul.WORKLOAD,
    "convolution": convolution.WORKLOAD,
    "max-pool": pooling.WORKLOAD,
    "attention": attention.WORKLOAD,
    "solve": triangular.SINGLE,
    "batched-solve": triangular.BATCHED,
}
