"""How long a kernel takes, where that time goes, and what the machine could do at best."""

from vecdsl.profiling.comparing import Comparison, compare
from vecdsl.profiling.measuring import profile
from vecdsl.profiling.result import Profile

__all__ = ["Comparison", "Profile", "compare", "profile"]
