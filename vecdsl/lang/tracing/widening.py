"""Notice float64 that a kernel was neither given nor asked for.

NumPy's promotion brings it in quietly, and it halves the lanes of a vector.
"""

import sys
import traceback
import warnings
from dataclasses import dataclass

from vecdsl.errors import Float64Warning, cell_of, is_users
from vecdsl.lang.dtypes import FLOAT64
from vecdsl.lang.expr import OPERATIONS, walk
from vecdsl.lang.stages import Algorithm, ArrayParameter, expressions

_PASSED_THROUGH = ("vecdsl.lang.", "vecdsl.errors", "numpy.")


@dataclass
class Widening:
    """`place` is the file, line and module at which the user's code first made a float64."""

    is_asked_for: bool = False
    place: tuple[str, int, str] | None = None

    def note(self) -> None:
        """A float64 is being made. The library and the gradients answer for their own."""
        if self.is_asked_for or self.place:
            return
        for frame, line in traceback.walk_stack(sys._getframe()):
            module = str(frame.f_globals.get("__name__", ""))
            if not module.startswith(_PASSED_THROUGH):
                self.place = (frame.f_code.co_filename, line, module) if is_users(frame) else None
                return

    def warn(self, algorithm: Algorithm) -> None:
        if self.is_asked_for or not self.place or not _is_widened(algorithm):
            return
        path, line, module = self.place
        message = (
            f"{algorithm.name!r} computes in float64 from here on, but was given none.\n"
            "  It comes from a NumPy float64, from integers or indices that meet a float,\n"
            "  or from a `where` in which data chooses between two Python floats.\n"
            "  Make those operands float32, with np.float32(...) or .astype(np.float32),\n"
            "  or ask for np.float64 by name to keep it."
        )
        warnings.warn_explicit(message, Float64Warning, cell_of(path) or path, line, module)


def _is_widened(algorithm: Algorithm) -> bool:
    """Whether, with no such argument, float64 is stored or is computed from data."""
    if any(isinstance(p, ArrayParameter) and p.dtype == FLOAT64 for p in algorithm.parameters):
        return False
    if any(FLOAT64 in stage.dtypes and (stage.axes or stage.ranges) for stage in algorithm.stages):
        return True
    nodes = walk(expressions(algorithm.stages))
    return any(each.op in OPERATIONS and each.dtype == FLOAT64 and each.reads for each in nodes)
