"""What `fuse` did with each node of a graph."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple


class Verdict(NamedTuple):
    """A node of the original graph, with the op that `replaced_by` it or the `reason` it stays."""

    name: str
    type: str
    replaced_by: str | None
    reason: str | None


@dataclass(frozen=True, repr=False)
class Report:
    """`nodes` are in the order in which they were traced. Print it for a table."""

    nodes: tuple[Verdict, ...]

    @property
    def regions(self) -> dict[str, list[Verdict]]:
        """The nodes that each new op replaced, by its name."""
        found: dict[str, list[Verdict]] = {}
        for each in self.nodes:
            if each.replaced_by is not None:
                found.setdefault(each.replaced_by, []).append(each)
        return found

    def __repr__(self) -> str:
        lengths = Counter(each.replaced_by for each in self.nodes if each.replaced_by)
        lines = [f"Nodes: {len(self.nodes)}. Taken: {lengths.total()}. New ops: {len(lengths)}."]
        name = max((len(each.name) for each in self.nodes), default=0)
        kind = max((len(each.type) for each in self.nodes), default=0)
        for each in self.nodes:
            fate = f"in {each.replaced_by}" if each.replaced_by else f"left: {each.reason}"
            lines.append(f"{each.name:{name}}  {each.type:{kind}}  {fate}")
        return "\n".join(lines)
