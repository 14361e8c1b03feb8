"""What `python -m benchmarks` measures on a CPU."""
