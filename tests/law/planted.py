"""Show that a campaign finds bugs. From tests/: python -m law.planted

Each bug is planted by itself in a temporary copy of the compiler, on which a campaign then runs.
To save time it skips the trials that lack what the bug needs. A campaign that skips none has the
same trials under the same numbers. Other options go to the campaign. Exits with 1 if a
bug is missed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

TESTS = Path(__file__).parents[1]
PACKAGE = TESTS.parent / "vecdsl"


class Bug(NamedTuple):
    file: str
    right: str
    wrong: str
    needs: str

    def planted(self):
        """The text of its file, with the bug in it."""
        text = (PACKAGE / self.file).read_text(encoding="utf-8")
        if text.count(self.right) != 1:
            raise LookupError(f"{self.file} does not have this once: {self.right}")
        return text.replace(self.right, self.wrong)


BUGS = {
    # A quotient is taken to be fixed although the dividend reaches the next multiple.
    "division": Bug(
        "index/rules.py",
        "< (quotient + 1) * divisor",
        "<= (quotient + 1) * divisor",
        r"\[[^]]*(//|%)",
    ),
    # A sliding window relies on an iteration before the first.
    "window": Bug(
        "lower/windows.py", "[less(loop.start, loop.var), replaced(", "[replaced(", "store_at"
    ),
    # Of equal partial results, an argmax takes the later.
    "tie": Bug(
        "lower/nests/combining.py", "less(here, there)", "less(there, here)", r"arg(max|min)"
    ),
    # A partial vector is loaded whole and masked afterwards, which only a guard page can tell.
    "overread": Bug(
        "lower/llvm/loads.py",
        "self._load_masked(pattern, mask)",
        "self._zero_unless(mask, self._load_window(pattern))",
        r"Spec.*None",
    ),
    # No barrier separates one iteration's reads from the next one's writes.
    "barrier": Bug(
        "lower/cuda/barriers.py", "if self._conflict(left, touches):", "if False:", "gpu_t"
    ),
}


def hunted(bug, options):
    """How a campaign first fails on a compiler with `bug`, or None if it does not."""
    with tempfile.TemporaryDirectory(prefix="vecdsl-planted-") as folder:
        copy = shutil.copytree(PACKAGE, Path(folder, "vecdsl"))
        (copy / bug.file).write_text(bug.planted(), encoding="utf-8")
        command = [sys.executable, "-m", "law.campaign", "--exit-first", "--no-shrink"]
        command += ["--workers", "1", "--cases", "5000", "--matching", bug.needs]
        command += ["--folder", folder, *options]
        variables = os.environ | {"PYTHONPATH": os.pathsep.join([folder, str(TESTS)])}
        ended = subprocess.run(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, text=True
        )
        failure = re.search(r"/((?:wrong|error|crash)_\S+)\.py: (.*)", ended.stdout)
        if failure is None:
            return None
        # It must be the bug that is found, so the same script must pass without it.
        script = Path(folder, f"{failure[1]}.py").read_text(encoding="utf-8")
        variables["PYTHONPATH"], variables["VECDSL_CACHE_DIR"] = str(PACKAGE.parent), folder
        subprocess.run([sys.executable, "-c", script], cwd=TESTS, env=variables, check=True)
    trials, cases = re.search(r"^all +(\d+) .*% +(\d+)", ended.stdout, re.MULTILINE).groups()
    return f"found by {failure[1]}, after {trials} trials and {cases} cases: {failure[2]:.80}"


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m law.planted", description=__doc__)
    parser.add_argument("--bugs", nargs="+", choices=BUGS, default=BUGS)
    own, options = parser.parse_known_args(argv)
    missed = 0
    for name in own.bugs:
        report = hunted(BUGS[name], options)
        missed += report is None
        print(f"{name} ({BUGS[name].file}): {report or 'missed'}", flush=True)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
