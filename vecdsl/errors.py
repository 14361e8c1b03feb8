"""The errors that vecdsl raises. Each names the user's line, the cause and a way out."""

import functools
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")

_PACKAGE = os.path.dirname(__file__) + os.sep
_LIBRARIES = frozenset(("contextlib", "numpy", "tensorflow", "keras"))
# An error from inside one of these is not the user's doing.
_DEPENDENCIES = _LIBRARIES | sys.stdlib_module_names | {"llvmlite", "mpmath", "sympy"}
_EXPLAINED = "_vecdsl_explained"


class Error(Exception):
    """The base of every error that vecdsl raises."""


class DefinitionError(Error, TypeError):
    """The algorithm is not well formed, or an argument has a type that it cannot take."""


class ShapeError(Error, ValueError):
    """Shapes do not fit together, a `require` failed, or `out` cannot take the result."""


class BoundsError(Error, IndexError):
    """An access is out of range, or a recurrence reads an element that is not earlier."""


class ScheduleError(Error, ValueError):
    """A schedule breaks a dependence or a limit, or names what does not exist."""


class FormatError(Error, ValueError):
    """A file or text is damaged, or comes from a newer release."""


class TargetError(Error, RuntimeError):
    """The target cannot run the kernel."""


class Float64Warning(UserWarning):
    """A kernel computes in float64, although it was given none and asked for none."""


def user_line() -> str:
    """The innermost line outside vecdsl on the stack, as `file.py:14` or `Cell In[3], line 5`."""
    return _first_outside(traceback.walk_stack(sys._getframe(1)))


def raising_line(error: BaseException) -> str:
    """The innermost line outside vecdsl that `error` has passed through."""
    return _first_outside(reversed(list(traceback.walk_tb(error.__traceback__))))


def _first_outside(frames: Iterable[tuple[FrameType, int]]) -> str:
    for frame, line in frames:
        if is_users(frame):
            return line_in(frame.f_code.co_filename, line)
    return ""


def is_users(frame: FrameType) -> bool:
    return not _is_ours(frame) and _package_of(frame) not in _LIBRARIES


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE) or _package_of(frame) == "contextlib"


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def line_in(path: str, line: int) -> str:
    cell = cell_of(path)
    return f"{cell}, line {line}" if cell else f"{os.path.basename(path)}:{line}"


def cell_of(path: str) -> str | None:
    """What IPython calls the cell that it compiled as the file `path`, if it did."""
    try:
        name = sys.modules["IPython"].get_ipython().compile.format_code_name(path)
    except (KeyError, AttributeError):
        return None
    return " ".join(name) if name else None


def located(message: str, line: str | None = None) -> str:
    """`message` after the user's line: `line`, or by default the one that is running."""
    line = user_line() if line is None else line
    return f"{line}: {message}" if line else message


def concise(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """`function`, with `drop_frames` applied to whatever it raises."""

    @functools.wraps(function)
    def call(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            drop_frames(error)
            raise

    return call


def concise_methods(kind: type[_T]) -> type[_T]:
    """Make the class's own methods and properties `concise`, apart from the private ones."""
    for name, member in list(vars(kind).items()):
        if name.startswith("_") and name not in ("__init__", "__getitem__"):
            continue
        if isinstance(member, property) and member.fget:
            setattr(kind, name, member.getter(concise(member.fget)))
        elif isinstance(member, classmethod):
            setattr(kind, name, classmethod(concise(member.__func__)))
        elif inspect.isfunction(member):
            setattr(kind, name, concise(member))
    return kind


def failed_check(message: str) -> AssertionError:
    """What a check raises. Unlike one from an `assert` in the compiler, its message says all."""
    error = AssertionError(located(message))
    vars(error)[_EXPLAINED] = True
    return error


def drop_frames(error: BaseException) -> None:
    """Take vecdsl's frames out of the traceback, unless VECDSL_TRACEBACK is `full`.

    An error that is not one of ours may be a bug, so it keeps those below the user's last frame.
    """
    if os.environ.get("VECDSL_TRACEBACK") == "full":
        return
    is_explained = isinstance(error, Error | MemoryError | OSError) or hasattr(error, _EXPLAINED)
    for each in filter(None, (error, error.__cause__)):
        entries, entry = [], each.__traceback__
        while entry:
            entries.append(entry)
            entry = entry.tb_next
        kept, is_dropping = None, is_explained
        for entry in reversed(entries):
            frame = entry.tb_frame
            is_wrapper = frame.f_code.co_qualname == "concise.<locals>.call"
            if not ((is_dropping or is_wrapper) and _is_ours(frame)):
                kept = TracebackType(kept, frame, entry.tb_lasti, entry.tb_lineno)
            is_dropping |= not _is_ours(frame) and _package_of(frame) not in _DEPENDENCIES
        each.__traceback__ = kept
