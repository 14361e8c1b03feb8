import sys
from pathlib import Path

# The tests read the workloads in `benchmarks`, and may run where vecdsl is not installed.
sys.path.insert(0, str(Path(__file__).parents[2]))
