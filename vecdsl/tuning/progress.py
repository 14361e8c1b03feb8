"""The bar that shows how far a search has come, in a terminal or in a notebook."""

import sys
import time
import warnings

from tqdm import TqdmWarning

from vecdsl.tuning.result import counted

with warnings.catch_warnings():
    # A notebook without ipywidgets gets the bar as text, which needs no warning.
    warnings.simplefilter("ignore", TqdmWarning)
    from tqdm.auto import tqdm

_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s{postfix}"
_REFRESH_SECONDS = 0.5


class Progress:
    """It also keeps the time. If `is_shown` is None, a pipe or a file gets no bar."""

    def __init__(self, name: str, seconds: float, is_shown: bool | None) -> None:
        self._start = self._shown = time.monotonic()
        self._seconds = seconds
        if is_shown is None:
            is_shown = "ipykernel" in sys.modules or sys.stderr.isatty()
        self._bar = tqdm(desc=name, total=seconds, bar_format=_FORMAT, disable=not is_shown)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def show(self, trials: int, speedup: float, is_last: bool = False) -> None:
        if not self._bar.disable and (is_last or time.monotonic() > self._shown + _REFRESH_SECONDS):
            self._shown = time.monotonic()
            self._bar.n = self._seconds if is_last else min(self.elapsed, self._seconds)
            self._bar.set_postfix_str(f"{counted(trials)}, best {speedup:.2f}x")

    def close(self) -> None:
        self._bar.close()
