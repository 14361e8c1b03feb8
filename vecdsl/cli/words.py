"""What the words of a command line stand for: arrays, numbers and constants."""

import argparse
import ast
import math
import re
from contextlib import suppress
from typing import Any

import numpy as np

from vecdsl.cli.problems import Failure, Misuse
from vecdsl.lang.dtypes import BY_NAME
from vecdsl.lang.tracing.signature import Spec

_BRACKETED = re.compile(r"(?P<dtype>\w+)\[(?P<sizes>[^][]*)\]")
_CROSSED = re.compile(r"(?P<sizes>[^:]*):(?P<dtype>\w+)")
_SINGLETONS = {"None": None, "True": True, "False": False}
_FORMS = "Write an array as float32[96,200], 96x200:float32 or FILE.npy, or a number, or None."


def argument(word: str) -> Any:
    """A `Spec`, an array from a file, a number or None."""
    if word.endswith(".npy"):
        return _array(word)
    if word in _SINGLETONS:
        return _SINGLETONS[word]
    for number in (int, float):
        with suppress(ValueError):
            return number(word)
    if found := _BRACKETED.fullmatch(word):
        return _spec(word, found["dtype"], found["sizes"], ",")
    if found := _CROSSED.fullmatch(word):
        return _spec(word, found["dtype"], found["sizes"], "x")
    raise Misuse(f"cannot read the argument {word!r}. {_FORMS}")


def constant(word: str) -> Any:
    """A Python literal, or else the word itself."""
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval(word)
    return float(word) if word in ("inf", "-inf", "nan") else word


def seconds(word: str) -> float:
    with suppress(ValueError):
        if 0 < float(word) < math.inf:
            return float(word)
    raise argparse.ArgumentTypeError(f"{word!r} is not a positive number of seconds")


def count(word: str) -> int:
    if not (word.isdecimal() and int(word)):
        raise argparse.ArgumentTypeError(f"{word!r} is not a positive integer")
    return int(word)


def _spec(word: str, dtype: str, sizes: str, separator: str) -> Spec:
    if dtype not in BY_NAME:
        raise Misuse(f"{dtype!r} in {word!r} is not a type. The types are {', '.join(BY_NAME)}.")
    parts = [each.strip() for each in sizes.split(separator)] if sizes.strip() else []
    for each in parts:
        if each != "None" and not (each.isdecimal() and int(each) < 2**63):
            raise Misuse(f"{each!r} in {word!r} is not a size. {_FORMS}")
    return Spec([None if each == "None" else int(each) for each in parts], BY_NAME[dtype])


def _array(path: str) -> Any:
    with open(path, "rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise Failure(f"cannot read {path} as an array: {error}") from None
