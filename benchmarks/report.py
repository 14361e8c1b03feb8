"""Statistics that a busy machine disturbs little, and the tables that show them."""

import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        lines = [self.header, ["---"] * len(self.header), *self.rows]
        return f"{self.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def quartiles(samples: Sequence[float], scale: float = 1) -> str:
    """The median, then the range of the middle half."""
    low, middle, high = (
        scale * each for each in statistics.quantiles(samples, n=4, method="inclusive")
    )
    return f"{middle:.2f} ({low:.2f}-{high:.2f})"


def ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    """One ratio for each round, so that a slow spell which hits both sides cancels."""
    return [a / b for a, b in zip(numerators, denominators, strict=True)]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print(f"\n{title}")
    for line in lines:
        print("  " + "   ".join(map(str.ljust, line, widths)).rstrip(), flush=True)
