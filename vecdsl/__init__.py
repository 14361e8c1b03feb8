"""An array language embedded in Python: write what to compute and, if you wish, how."""

import importlib
import importlib.util
import typing

from vecdsl import errors as errors
from vecdsl import forking

if typing.TYPE_CHECKING:
    from vecdsl import ops as ops
    from vecdsl import profiling as profiling
    from vecdsl import tuning as tuning
    from vecdsl.display.loops import side_by_side as side_by_side
    from vecdsl.names import *  # noqa: F403
    from vecdsl.profiling import compare as compare
    from vecdsl.profiling import profile as profile
else:
    _PACKAGES = ("ops", "profiling", "tuning")
    _HOMES = {"compare": "profiling", "profile": "profiling", "side_by_side": "display.loops"}

    def __dir__():
        return sorted([*__getattr__("__all__"), *_PACKAGES, "errors"])

    def __getattr__(name):
        """The compiler, the library, the profiler and the displays load at their first use."""
        if name != "__all__" and name not in _PACKAGES and not _may_be_public(name):
            raise AttributeError(f"module 'vecdsl' has no attribute {name!r}")
        # A fork waits for this. The names come first, so that all threads enter by one door.
        with forking.IMPORTING:
            names = importlib.import_module("vecdsl.names")
            globals().update({each: getattr(names, each) for each in names.__all__})
            globals()["__all__"] = sorted([*names.__all__, *_HOMES])
            if name in _PACKAGES:
                return importlib.import_module(f"vecdsl.{name}")
            if name in _HOMES:
                return getattr(importlib.import_module(f"vecdsl.{_HOMES[name]}"), name)
        if name not in globals():
            raise AttributeError(f"module 'vecdsl' has no attribute {name!r}")
        return globals()[name]

    def _may_be_public(name):
        """`from vecdsl import target` asks here first, perhaps while the compiler is loading."""
        is_plain = name.isidentifier() and not name.startswith("_")
        return is_plain and importlib.util.find_spec(f"vecdsl.{name}") is None
