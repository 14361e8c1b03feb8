"""The memory that a pipeline takes beyond its input and its output.

It is the rise of the process's peak resident size over a compiled kernel's first call. A schedule
that stores a whole intermediate stage is the control, which shows that the measure can see one.
"""

import re
from pathlib import Path

import numpy as np

import vecdsl as vd
from benchmarks.processes import in_new_process
from benchmarks.report import print_table
from benchmarks.workloads import WORKLOADS

# For each pipeline, the stage that the control stores, and how much smaller its output is.
PIPELINES = {"blur": ("rows", 2), "harris": ("gx", 4)}
CONTROL = "one stage at root"


def run(rounds: int, small: bool) -> None:
    rows = []
    for name in list(PIPELINES)[:1] if small else PIPELINES:
        for schedule in "hand", "automatic", CONTROL:
            extra, image = in_new_process(_measure, name, schedule, small)
            rows.append([f"{name}, {schedule}", f"{extra / 1e6:.2f}", f"{extra / image:.1%}"])
    print_table("temporary memory", ["", "MB", "share of one image"], rows)


def _measure(name: str, schedule: str, small: bool) -> tuple[int, int]:
    workload, (stage, border) = WORKLOADS[name], PIPELINES[name]
    (image,) = workload.arguments("small" if small else "cpu")
    kernel = workload.ours["automatic" if schedule == CONTROL else schedule](image)
    assert isinstance(kernel, vd.Kernel)
    if schedule == CONTROL:
        control = vd.Schedule()
        control[stage].compute_root()
        kernel = kernel.with_schedule(control)
    compiled = kernel.compile(image)
    vd.kernel(lambda x: -x)(image[0])  # A process's first call also sets up the runtime.
    out = np.full([extent - border for extent in image.shape], np.nan, image.dtype)

    Path("/proc/self/clear_refs").write_text("5")  # Linux restarts the peak from the present size.
    before = _peak_bytes()
    compiled(image, out=out)
    extra = _peak_bytes() - before
    workload.check(out, (image,))
    return extra, image.nbytes


def _peak_bytes() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
