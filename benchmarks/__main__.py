"""Time vecdsl beside its peers on the CPU. Every result is checked against NumPy in float64 first.

A time is the median of the rounds' best calls. Brackets hold the range of the rounds' middle half.
Only ratios within one run carry over to another machine. A speed above 1 means that vecdsl is the
faster. Naming only sets or workloads runs the case "peers". The exit status is 1 if a contender
fails or is wrong.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib import metadata

from benchmarks.cpu import (
    batches,
    call_overhead,
    compiling,
    fusing,
    gradients,
    library,
    races,
    scaling,
    tensorflow_op,
    tuned,
)
from benchmarks.cpu.contenders import PEERS
from benchmarks.cpu.options import Options, parse
from benchmarks.processes import Failure
from benchmarks.report import Table, print_table

CASES: dict[str, Callable[[Options], Iterator[Table]]] = {
    "peers": races.against_peers,
    "batch": batches.run,
    "compile": compiling.of_workloads,
    "stages": compiling.of_pipelines,
    "scale": scaling.run,
    "call": lambda options: call_overhead.run(options.rounds, options.small),
    "gradients": lambda options: gradients.run(options.rounds, options.small),
    "tensorflow": lambda options: tensorflow_op.run(options.rounds, options.small),
    "fuse": lambda options: fusing.run(options.rounds, options.small),
    "library": lambda options: library.run(options.rounds, options.small),
    "tune": tuned.run,
}
THREAD_SETTINGS = (
    "VECDSL_NUM_THREADS",
    "HL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "PJRT_NPROC",
    "TF_NUM_INTRAOP_THREADS",
)
SETTINGS = {
    # A pool of compilers would still be starting while others are timed.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def heading(options: Options) -> str:
    libraries = dict.fromkeys([*PEERS.values(), "scipy"])
    versions = [f"{n} {each.version}" for n in libraries for each in metadata.distributions(name=n)]
    return (
        f"{races.description(options)}, {options.rounds} rounds, "
        f"load average {os.getloadavg()[0]:.2f}\n{', '.join(versions)}\n"
    )


def main() -> None:
    options = parse(__doc__, list(CASES))
    parts, failures = [heading(options)], []
    print(parts[0], end="", flush=True)
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        # The processes that measure inherit these. An empty cache holds no tuning records.
        os.environ.update(SETTINGS, VECDSL_CACHE_DIR=cache)
        os.environ.update(dict.fromkeys(THREAD_SETTINGS, str(options.threads)))
        for case in options.cases:
            try:
                for table in CASES[case](options):
                    print_table(*table)
                    parts.append(table.markdown())
                    if options.write:
                        (options.write / "results.md").write_text("\n".join(parts))
            except Failure as failure:
                failures.append(f"In the case {case!r}, {failure}")
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
