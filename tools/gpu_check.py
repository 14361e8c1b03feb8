"""Check vecdsl on a real GPU, with no network and in under 8 minutes.

First tests/gpu, those of its tests that are marked `sanitized` under each of compute-sanitizer's
tools, and NVRTC's report run side by side. Then the workloads have the machine to themselves.

It runs the checkout, in the Python that starts it, with the wheels from tools/gpu_wheels unpacked
in a temporary folder. Logs go to the folder that OUT names, or else to build/gpu-check.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("tests", "sanitizer", "resources", "workloads")
SANITIZER_TOOLS = ("memcheck", "racecheck", "synccheck", "initcheck")
# When steps are interrupted, counted from the start, and how long they then have to report.
CHECKS_SECONDS, ALL_SECONDS, GRACE_SECONDS = 190, 455, 15
SHOWN_LINES = 25

PYTEST = (sys.executable, "-m", "pytest", "-q", "-ra", "--tb=short", "-p", "no:cacheprovider")
FIRST_LAUNCH = """
import os, sys
import numpy as np
import vecdsl as vd

try:
    result = vd.kernel(lambda x: x + 1).on(os.environ["VECDSL_TEST_TARGET"])(np.arange(3))
except vd.TargetError as error:
    sys.exit(str(error))
assert result.tolist() == [1, 2, 3], result
"""


class Step:
    """A command with a process group of its own, so that its workers end with it."""

    def __init__(self, name: str, command: Sequence[str], logs: Path, is_shown: bool = False):
        self.name, self._log, self._is_shown = name, logs / f"{name}.log", is_shown
        self._start, self._is_interrupted = time.monotonic(), False
        self.verdict: str | None = None
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        self._unread = self._log.open(errors="replace")

    def poll(self, deadline: float) -> None:
        late, status = time.monotonic() - deadline, self._process.poll()
        if self._is_shown:
            print(self._unread.read(), end="")
        if status is not None:
            self._conclude(status)
        elif late > GRACE_SECONDS:
            self.send(signal.SIGKILL)
        elif late > 0 and not self._is_interrupted:
            self._is_interrupted = True
            self.send(signal.SIGINT)

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def _conclude(self, status: int) -> None:
        self.send(signal.SIGKILL)
        outcome = f"FAILED with status {status}" if status else "passed"
        if self._is_interrupted:
            outcome = "FAILED, out of time"
        self.verdict = f"{outcome} ({time.monotonic() - self._start:.0f} s)"
        print(f"\n== {self.name}: {self.verdict}")
        with self._unread:
            lines = self._unread.read().splitlines()
        for line in lines[-2 if outcome == "passed" else -SHOWN_LINES :]:
            print(line[:200])


def finish(steps: Sequence[Step], deadline: float) -> dict[str, str]:
    """The verdict of each step, once all have ended."""
    try:
        while running := [step for step in steps if step.verdict is None]:
            time.sleep(0.1)
            for step in running:
                step.poll(deadline)
    finally:
        for step in steps:
            if step.verdict is None:
                step.send(signal.SIGKILL)
    return {step.name: str(step.verdict) for step in steps}


def sanitizer_commands(sanitizer: str, tests: Sequence[str]) -> dict[str, list[str]]:
    # Python takes a while to reach CUDA, and vecdsl handles the driver's errors itself.
    common = ["--error-exitcode", "99", "--launch-timeout", "120", "--report-api-errors", "no"]
    subset = [*PYTEST, "-m", "sanitized", *tests]
    return {tool: [sanitizer, "--tool", tool, *common, *subset] for tool in SANITIZER_TOOLS}


def check_commands(options: argparse.Namespace) -> dict[str, list[str]]:
    commands: dict[str, list[str]] = {}
    if "sanitizer" in options.parts and options.sanitizer:
        commands |= sanitizer_commands(options.sanitizer, options.tests)
    elif "sanitizer" in options.parts and options.rehearse:
        commands["subset-without-sanitizer"] = [*PYTEST, "-m", "sanitized", *options.tests]
    if "resources" in options.parts:
        commands["resources"] = [sys.executable, "-m", "benchmarks.resources"]
    if "tests" in options.parts:
        workers = max(1, min(12, len(os.sched_getaffinity(0)) - len(commands) + 1))
        spread = ["-p", "xdist", "--numprocesses", str(workers), "--dist", "worksteal"]
        commands["tests"] = [*PYTEST, *spread, *options.tests]
    return commands


def environment(scratch: Path, logs: Path, rehearse: bool) -> dict[str, str]:
    paths = [str(ROOT), str(scratch / "site"), os.environ.get("PYTHONPATH")]
    return {
        "OUT": str(logs),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "PYTHONUNBUFFERED": "1",
        "TMPDIR": str(scratch),
        "VECDSL_CACHE_DIR": str(scratch / "cache"),
        "VECDSL_TEST_TARGET": "cuda-emulator" if rehearse else "cuda",
    }


def unpack(wheels: Path, site: Path) -> None:
    if not (found := sorted(wheels.glob("*.whl"))):
        print(f"There are no wheels in {wheels}, so the installed packages must do.")
        return
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    offline = ["--no-index", "--no-deps", "--no-compile", "--no-cache-dir", f"--target={site}"]
    pip = subprocess.run([*install, *offline, *found], capture_output=True, text=True)
    if pip.returncode:
        version = "{}.{}".format(*sys.version_info)
        sys.exit(f"{pip.stderr}Gather them with `make gpu-wheels GPU_PYTHON=python{version}`.")


def run(options: argparse.Namespace, logs: Path, start: float) -> dict[str, str]:
    first = Step("first-launch", [sys.executable, "-c", FIRST_LAUNCH], Path(os.environ["TMPDIR"]))
    verdicts = finish([first], start + CHECKS_SECONDS)
    if failures(verdicts):
        print("`make gpu-wheels` gathers missing packages, and --rehearse needs no GPU.")
        return verdicts
    if "sanitizer" in options.parts and not (options.sanitizer or options.rehearse):
        verdicts["sanitizer"] = "FAILED, compute-sanitizer is not on the PATH"
    has_workloads = "workloads" in options.parts
    steps = [Step(name, command, logs) for name, command in check_commands(options).items()]
    verdicts |= finish(steps, start + (CHECKS_SECONDS if has_workloads else ALL_SECONDS))
    if has_workloads:
        command = [sys.executable, "-m", "benchmarks.gpu", *options.cases]
        command += ["--rehearse"] if options.rehearse else []
        verdicts |= finish([Step("workloads", command, logs, is_shown=True)], start + ALL_SECONDS)
    return verdicts


def failures(verdicts: Mapping[str, str]) -> list[str]:
    return [name for name, verdict in verdicts.items() if not verdict.startswith("passed")]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    add("--tests", nargs="+", default=["tests/gpu"], help="for pytest (default: tests/gpu)")
    add("--cases", nargs="+", default=[], help="the workloads to time (default: all)")
    add("--wheels", type=Path, default=ROOT / "build/gpu-wheels", help="(default: %(default)s)")
    add("--rehearse", action="store_true", help="use the emulator, and no sanitizer")
    options = parser.parse_args()
    if unknown := [part for part in options.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}. Parts: {', '.join(PARTS)}")
    options.parts = options.parts or PARTS
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    options.sanitizer = None if options.rehearse else found
    return options


def main() -> None:
    start, options = time.monotonic(), parse_options()
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    # A background job ignores SIGINT, and its steps would inherit that.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)
    title = "REHEARSAL of gpu-check, with no GPU" if options.rehearse else "gpu-check"
    logs = Path(os.environ.get("OUT") or ROOT / "build/gpu-check").resolve()
    logs.mkdir(parents=True, exist_ok=True)
    print(f"{title}. Logs go to {logs}")
    with tempfile.TemporaryDirectory() as scratch:
        unpack(options.wheels, Path(scratch, "site"))
        os.environ.update(environment(Path(scratch), logs, options.rehearse))
        os.chdir(ROOT)
        verdicts = run(options, logs, start)
    print(f"\n{title}, in {time.monotonic() - start:.0f} s")
    for name, verdict in verdicts.items():
        print(f"  {name}: {verdict}")
    sys.exit(1 if failures(verdicts) else 0)


if __name__ == "__main__":
    main()
