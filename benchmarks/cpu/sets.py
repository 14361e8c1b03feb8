"""The sets of workloads, and where the peers' formulas for each are."""

from collections.abc import Mapping
from typing import NamedTuple

from benchmarks import workloads
from benchmarks.tuning.applications import programs as applications
from benchmarks.tuning.assorted import programs as assorted
from benchmarks.tuning.images import programs as images
from benchmarks.tuning.media import programs as media
from benchmarks.tuning.mixed import programs as mixed
from benchmarks.tuning.models import programs as models
from benchmarks.tuning.networks import programs as networks
from benchmarks.tuning.numerics import programs as numerics
from benchmarks.tuning.sciences import programs as sciences
from benchmarks.tuning.sequences import programs as sequences
from benchmarks.tuning.signals import programs as signals
from benchmarks.tuning.statistics import programs as statistics
from benchmarks.tuning.varied import programs as varied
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
        {
            "benchmarks.tuning.applications": applications.WORKLOADS,
            "benchmarks.tuning.assorted": assorted.WORKLOADS,
            "benchmarks.tuning.images": images.WORKLOADS,
            "benchmarks.tuning.media": media.WORKLOADS,
            "benchmarks.tuning.mixed": mixed.WORKLOADS,
            "benchmarks.tuning.models": models.WORKLOADS,
            "benchmarks.tuning.networks": networks.WORKLOADS,
            "benchmarks.tuning.numerics": numerics.WORKLOADS,
            "benchmarks.tuning.sciences": sciences.WORKLOADS,
            "benchmarks.tuning.sequences": sequences.WORKLOADS,
            "benchmarks.tuning.signals": signals.WORKLOADS,
            "benchmarks.tuning.statistics": statistics.WORKLOADS,
            "benchmarks.tuning.varied": varied.WORKLOADS,
        }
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
