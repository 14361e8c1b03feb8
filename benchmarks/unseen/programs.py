"""The programs in vecdsl and in NumPy."""

from benchmarks.workload import Workload

WORKLOADS: dict[str, Workload] = {}
