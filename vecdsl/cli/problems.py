"""How the command ends when it cannot do its work, and what it then says."""

import re

from vecdsl.errors import Error, located, raising_line

FAILED, MISUSED, INTERRUPTED = 1, 2, 130


class Failure(Exception):
    """What was asked for cannot be done."""


class Misuse(Exception):
    """The command line is malformed."""


def one_line(error: BaseException) -> str:
    """It names a line only if that is the user's, and not the one that started the command."""
    text = str(error).removeprefix(located(""))
    if isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    elif not isinstance(error, Error | Failure | Misuse | OSError):
        line = "" if isinstance(error, SyntaxError) else raising_line(error)
        text = located(f"{type(error).__name__}: {text}".removesuffix(": "), line)
    return re.sub(r"\s*\n\s*", " ", text.strip())
