"""Time the workloads on a GPU, beside PyTorch eager, torch.compile and JAX, with TF32 off.

Every result is checked against NumPy before it counts. A time is that of a burst of calls, from an
idle card to an idle card, over their number: the median of the rounds, with the range of their
middle half in brackets. If OUT names a folder, every round's times go to workloads.json there.
The exit status is 1 if vecdsl fails a case. A peer's failure, or a missed goal, is only reported.
"""

import argparse
import dataclasses
import json
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from importlib import metadata
from pathlib import Path

from benchmarks.gpu import card, contest, figures
from benchmarks.gpu.cases import CASES, ON_CARD, PEERS, REHEARSAL, Setting
from benchmarks.processes import Failure, Worker

# What the contenders in one case may take, with all that their allocators keep.
CORES_A_JOB, BYTES_A_JOB = 4, 18 * 2**30
WORKER_SETTINGS = {
    # JAX would take three quarters of the card's memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # A pool of compilers would still be starting while others are timed.
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "OMP_NUM_THREADS": str(CORES_A_JOB),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    add("--peers", nargs="*", default=PEERS, choices=PEERS, help="(default: all)")
    add("--rounds", type=int, default=7, help="(default: %(default)s)")
    add("--jobs", type=int, help="cases that get ready side by side (default: as many as fit)")
    add("--rehearse", action="store_true", help="use the emulator; the times mean nothing")
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in CASES]:
        parser.error(f"there is no case {unknown[0]!r}. Cases: {', '.join(CASES)}")
    if options.rounds < 2 or (options.jobs is not None and options.jobs < 1):
        parser.error("it takes at least 2 rounds and 1 job")
    options.cases = list(dict.fromkeys(options.cases or CASES))
    return options


def measured_card(setting: Setting, rounds: int) -> card.Card:
    worker = Worker()
    try:
        worker.start(contest.PREPARE_SECONDS, card.measure, setting, rounds)
        return card.Card(*worker.result())
    except Failure as failure:
        sys.exit(f"{str(failure).splitlines()[0]}\nWith --rehearse it runs without a GPU.")
    finally:
        worker.stop()


def versions() -> dict[str, str]:
    names = "torch", "jax", "pycuda", "nvidia-cuda-nvrtc"
    return {name: each.version for name in names for each in metadata.distributions(name=name)}


def save(folder: Path, gpu: card.Card, outcomes: Sequence[contest.Outcome]) -> None:
    record = {
        "card": gpu._asdict(),
        "versions": versions(),
        "times": "for each round, the seconds of one call: in all, and on the host",
        "cases": [dataclasses.asdict(each) for each in outcomes],
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "workloads.json").write_text(json.dumps(record, indent=1))


def main() -> None:
    options = parse_options()
    os.environ.update(WORKER_SETTINGS)
    setting = REHEARSAL if options.rehearse else ON_CARD
    gpu = measured_card(setting, options.rounds)
    print(f"[{gpu.name}] a copy moves {gpu.bandwidth / 1e9:.0f} GB/s, read and written")
    print(", ".join(f"{name} {version}" for name, version in versions().items()), flush=True)
    fitting = min(len(os.sched_getaffinity(0)) // CORES_A_JOB, gpu.memory // BYTES_A_JOB)
    jobs = options.jobs or max(1, fitting)

    outcomes: list[contest.Outcome] = []
    try:
        with closing(
            contest.run(options.cases, options.peers, setting, options.rounds, jobs)
        ) as run:
            for outcome in run:
                outcomes.append(outcome)
                figures.print_case(outcome, gpu, setting.scale)
                if folder := os.environ.get("OUT"):
                    save(Path(folder), gpu, outcomes)
    except KeyboardInterrupt:
        sys.exit(f"Interrupted before {', '.join(options.cases[len(outcomes) :])}.")
    finally:
        figures.print_summary(outcomes, gpu, setting.scale)
    if failed := [each.case for each in outcomes if each.failures.keys() - set(PEERS)]:
        sys.exit(f"vecdsl failed in {', '.join(failed)}.")


if __name__ == "__main__":
    main()
