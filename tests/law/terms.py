"""Pieces of a kernel's source text, each with what is known about its value.

Sizes are drawn before the kernel is, so the generator knows the interval of every index and can
keep reads in range. It also bounds every value, so that floats hold whole numbers that are exact,
and results are equal in any order of summation.
"""

from dataclasses import dataclass, field, replace

import ml_dtypes
import numpy as np

FLOATS = ("float32", "float64")
HALVES = ("float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")

EXACT = 1 << 22
"""A bound under which float32 arithmetic on whole numbers does not round."""


def dtype_of(name):
    return np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)


def spelled(dtype):
    return {"bfloat16": "ml_dtypes.bfloat16", "bool": "np.bool_"}.get(dtype, f"np.{dtype}")


def as_tuple(texts):
    texts = list(texts)
    return f"({', '.join(texts)}{',' * (len(texts) == 1)})"


def pick(rng, **weights):
    """One of the keywords, by their whole weights. Shrinking moves towards the first."""
    return rng.choice([name for name, weight in weights.items() for _ in range(weight)])


def chance(rng, percent):
    """Shrinking moves towards False."""
    return rng.randrange(100) >= 100 - percent


@dataclass(frozen=True)
class Extent:
    text: str
    value: int


@dataclass(frozen=True)
class Index:
    """An int64 from `low` to `high`. For a variable, `extent` is the size that it runs up to."""

    text: str
    low: int
    high: int
    extent: Extent | None = None

    @staticmethod
    def over(name, extent):
        return Index(name, 0, extent.value - 1, extent)

    @property
    def count(self):
        return max(self.high - self.low + 1, 0)


@dataclass(frozen=True)
class Value:
    """A whole number no larger in magnitude than `bound`, or a NaN."""

    text: str
    dtype: str
    bound: int

    @staticmethod
    def wrapping(text, dtype, bound, may_be_negative=False):
        """The result of arithmetic, which in an integer type may have wrapped around."""
        if dtype in INTEGERS:
            most = int(np.iinfo(dtype).max)
            if bound > most or (may_be_negative and dtype[0] == "u"):
                bound = most + 1
        return Value(text, dtype, bound)

    def within(self, bound):
        """This value, or a remainder of it, no larger than `bound`."""
        if self.bound <= bound:
            return self
        modulus = 13 if bound >= 13 else max(bound, 2)
        return Value(f"({self.text} % {modulus})", self.dtype, modulus)

    def to(self, dtype):
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return Value(f"({self.text} > 1)", dtype, 1)
        value = self.within(EXACT if dtype in FLOATS else 256) if dtype not in INTEGERS else self
        text = f"{value.text}.astype({spelled(dtype)})"
        return Value.wrapping(text, dtype, value.bound, self.dtype[0] not in "ub" or "f" in dtype)


@dataclass
class Tensor:
    """A parameter or one component of a stage. `shape` is the region where it may be read.

    A func with no shape is `declared` False; if it may be read anywhere, its extents are None.
    """

    name: str
    stage: str
    shape: tuple[Extent | None, ...]
    dtype: str
    bound: int
    declared: bool = True
    natural: bool = False
    unread: bool = True


@dataclass(eq=False)
class Site:
    """A function in the source, whose body a stage computes: what `schedules` knows of it.

    `name` is the stage's for a func or scatter, and the first variable for a reduction or fold.
    """

    name: str
    kind: str
    variables: tuple[str, ...]
    parent: "Site | None"
    points: int
    ordered: tuple[str, ...] = ()
    mixes_free_axes: bool = False
    reads: list[str] = field(default_factory=list)
    sibling: str | None = None


@dataclass(frozen=True)
class Recurrence:
    """The recurrence whose body is being drawn. `point` holds the variables of all its axes."""

    components: tuple[Tensor, ...]
    point: tuple[Index, ...]
    over: tuple[int, ...]
    reverse: bool
    site: Site


@dataclass(frozen=True)
class Scope:
    """What an expression may use. Nothing in a `void` scope is ever computed."""

    site: Site
    indices: tuple[Index, ...]
    tensors: tuple[Tensor, ...]
    states: tuple[Value, ...] = ()
    recurrence: Recurrence | None = None
    void: bool = False

    def entering(self, site, indices):
        void = self.void or any(index.count == 0 for index in indices)
        return replace(self, site=site, indices=self.indices + tuple(indices), void=void)
