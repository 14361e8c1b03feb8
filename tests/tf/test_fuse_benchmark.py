"""The benchmark of `fuse` still runs. No time is judged here."""

import re
import subprocess
import sys
from pathlib import Path


def test_benchmark_prints_its_tables():
    command = [sys.executable, "-m", "benchmarks", "fuse", "--small", "--rounds", "2"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    for row in "GELU, with tanh", "LSTM cell, rows vary":
        assert len(re.findall(rf"\n +{row} +\d", output)) == 2
