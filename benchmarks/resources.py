"""NVRTC's report on each workload's automatic GPU schedule, at full size. It needs no GPU.

A row has the most that any of the workload's CUDA functions takes. Each is launched once a call,
unless a serial loop is around it. The exit status is 1 if one spills or has a local array.
"""

import argparse
import os
import sys
from collections.abc import Mapping
from unittest import mock

from benchmarks.report import print_table
from benchmarks.workload import Workload
from benchmarks.workloads import WORKLOADS
from vecdsl.target import GPUS

COLUMNS = {
    "threads": "threads",
    "registers": "registers",
    "spill_bytes": "spilled bytes",
    "local_bytes": "local bytes",
    "shared_bytes": "shared bytes",
}


def report(workloads: Mapping[str, Workload], architecture: str) -> list[str]:
    """Print the table, and name the functions that use local memory."""
    rows, faults = [], []
    for name, workload in workloads.items():
        with mock.patch.dict(os.environ, VECDSL_GPU=architecture):
            functions = workload.kernel.on("cuda").lower(*workload.specs("gpu")).resources
        most = [max(getattr(each, column) for each in functions) for column in COLUMNS]
        rows.append([name, *map(str, (len(functions), *most))])
        faults += [
            f"{name} on {architecture}: {each.name}"
            for each in functions
            if each.spill_bytes or each.local_bytes
        ]
    print_table(architecture, ["", "functions", *COLUMNS.values()], rows)
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.resources", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(WORKLOADS)}")
    names = parser.parse_args().cases or WORKLOADS
    if unknown := [name for name in names if name not in WORKLOADS]:
        parser.error(f"there is no case {unknown[0]!r}. Cases: {', '.join(WORKLOADS)}")
    chosen = {name: WORKLOADS[name] for name in names}
    if faults := [fault for architecture in GPUS for fault in report(chosen, architecture)]:
        sys.exit("\n  ".join(["\nThese use local memory:", *faults]))
    print("\nNo spills and no local arrays.")


if __name__ == "__main__":
    main()
