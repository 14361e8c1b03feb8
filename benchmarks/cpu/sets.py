"""The sets of workloads, and where the peers' formulas for each are."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.tuning import programs as tuning
from benchmarks.tuning_more import programs as tuning_more
from benchmarks.unseen import programs as unseen
from benchmarks.workload import Workload


class Set(NamedTuple):
    """Workloads by package. Each has a module for each library, as `benchmarks.peers` describes."""

    packages: Mapping[str, Mapping[str, Workload]]

    @property
    def workloads(self) -> dict[str, Workload]:
        return {name: each for part in self.packages.values() for name, each in part.items()}


UNSEEN = "unseen"
SETS = {
    "standard": Set({"benchmarks.peers": workloads.WORKLOADS}),
    "tuning": Set(
        {"benchmarks.tuning": tuning.WORKLOADS, "benchmarks.tuning_more": tuning_more.WORKLOADS}
    ),
    UNSEEN: Set({"benchmarks.unseen": unseen.WORKLOADS}),
}

SET_OF = {name: title for title, each in SETS.items() for name in each.workloads}
PACKAGE_OF = {
    name: package
    for each in SETS.values()
    for package, part in each.packages.items()
    for name in part
}
ALL = {name: workload for each in SETS.values() for name, workload in each.workloads.items()}
