"""The sets of workloads, and where the peers' formulas for each are."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.tuning import programs as tuning
from benchmarks.unseen import programs as unseen
from benchmarks.workload import Workload


class Set(NamedTuple):
    """`peers` is a package with a module for each library, as `benchmarks.peers` describes."""

    workloads: Mapping[str, Workload]
    peers: str


UNSEEN = "unseen"
SETS = {
    "standard": Set(workloads.WORKLOADS, "benchmarks.peers"),
    "tuning": Set(tuning.WORKLOADS, "benchmarks.tuning"),
    UNSEEN: Set(unseen.WORKLOADS, "benchmarks.unseen"),
}

SET_OF = {name: title for title, each in SETS.items() for name in each.workloads}
ALL = {name: workload for each in SETS.values() for name, workload in each.workloads.items()}
