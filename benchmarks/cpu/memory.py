"""The memory that a call takes beyond what the process held before it."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path


def extra_bytes(call: Callable[[], object]) -> int:
    """The rise of the peak resident size. It takes Linux and glibc."""
    ctypes.CDLL(None).malloc_trim(0)  # Freed memory that is still resident would hide a rise.
    Path("/proc/self/clear_refs").write_text("5")  # The peak restarts from the present size.
    before = _peak_bytes()
    call()
    return max(0, _peak_bytes() - before)


def _peak_bytes() -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kilobytes)
