"""The directives, as data. `Schedule` makes them, and documents what each does."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, TypeAlias

# Generated code multiplies factors by sizes in 64 bits.
LARGEST_FACTOR = 1 << 30

Kind: TypeAlias = Literal["serial", "parallel", "vectorized", "unrolled", "block", "thread"]

ON_GPU: tuple[Kind, ...] = ("block", "thread")
# The kinds of loop whose iterations run in no order.
CONCURRENT: tuple[Kind, ...] = ("parallel", "vectorized", *ON_GPU)


@dataclass(frozen=True)
class Directive:
    """A call of the method `method` on the stage `stage`. Other fields are its arguments."""

    method: ClassVar[str]
    stage: str
    line: str = field(default="", compare=False, kw_only=True)


@dataclass(frozen=True)
class Split(Directive):
    method = "split"
    loop: str
    factor: int
    into: tuple[str, str] | None = None


@dataclass(frozen=True)
class Tile(Directive):
    method = "tile"
    factors: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Reorder(Directive):
    method = "reorder"
    loops: tuple[str, ...]


@dataclass(frozen=True)
class Fuse(Directive):
    method = "fuse"
    outer: str
    inner: str
    into: str


@dataclass(frozen=True)
class Vectorize(Directive):
    method = "vectorize"
    loop: str
    width: int | None = None


@dataclass(frozen=True)
class Unroll(Directive):
    method = "unroll"
    loop: str
    factor: int | None = None


@dataclass(frozen=True)
class Parallel(Directive):
    method = "parallel"
    loop: str


@dataclass(frozen=True)
class GpuBlocks(Directive):
    method = "gpu_blocks"
    loops: tuple[str, ...]


@dataclass(frozen=True)
class GpuThreads(Directive):
    method = "gpu_threads"
    loops: tuple[str, ...]


@dataclass(frozen=True)
class GpuTile(Directive):
    method = "gpu_tile"
    factors: tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Inline(Directive):
    method = "inline"


@dataclass(frozen=True)
class ComputeRoot(Directive):
    method = "compute_root"


@dataclass(frozen=True)
class ComputeAt(Directive):
    method = "compute_at"
    host: str
    loop: str


@dataclass(frozen=True)
class StoreAt(Directive):
    method = "store_at"
    host: str
    loop: str


@dataclass(frozen=True)
class ComputeWith(Directive):
    method = "compute_with"
    host: str
    loop: str


@dataclass(frozen=True)
class Join(Directive):
    method = "join"
    host: str


@dataclass(frozen=True)
class CacheRead(Directive):
    method = "cache_read"
    source: str
    at: str


@dataclass(frozen=True)
class CacheWrite(Directive):
    method = "cache_write"


@dataclass(frozen=True)
class Defer(Directive):
    method = "defer"


@dataclass(frozen=True)
class Stream(Directive):
    method = "stream"
    above: int = 0


@dataclass(frozen=True)
class StoreAlong(Directive):
    method = "store_along"
    axis: str


@dataclass(frozen=True)
class Prefetch(Directive):
    method = "prefetch"
    source: str
    ahead: int
