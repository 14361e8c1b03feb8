"""The workloads on a GPU, beside PyTorch and JAX. Run it as `python -m benchmarks.gpu`."""
