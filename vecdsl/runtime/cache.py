"""The disk cache of compiled code, shared by every process of one user.

An entry is a checksum followed by the payload. `get` and `put` never fail: whatever cannot be read
is a miss, and whatever cannot be written is dropped.

Entries are spread over shards by key. Each shard keeps to its share of `MAX_BYTES`, so a write
scans one small directory, and processes need no lock and no common tally.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import Path

import llvmlite
import platformdirs

MAX_BYTES = 1 << 30
SHARDS = 64

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def key(*parts: str | bytes) -> str:
    """A name for what this version of the compiler makes of `parts`."""
    return _digest([_COMPILER, *parts]).hex()


def get(key: str) -> bytes | None:
    path = _path(key)
    try:
        entry = path.read_bytes()
    except OSError:
        return None
    checksum, payload = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
    if checksum != _digest([key, payload]):
        return None
    with suppress(OSError):
        os.utime(path)
    return payload


def put(key: str, payload: bytes) -> None:
    entry = _digest([key, payload]) + payload
    room = MAX_BYTES // SHARDS - len(entry)
    if room < 0:
        return
    path = _path(key)
    with suppress(OSError):
        # Entries are run as code, so no one else may add any.
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        _evict(path.parent, room)
        write_atomically(path, entry)


def size(folder: Path | None = None) -> int:
    """The bytes that the entries take, or those of another store with its shards in `folder`."""
    total = 0
    for each in (folder or _shards()).glob("*/*"):
        # Another process may evict or replace it meanwhile.
        with suppress(FileNotFoundError):
            total += each.stat().st_size
    return total


def clear() -> None:
    """Remove the entries, and nothing else that `directory()` holds."""
    with suppress(FileNotFoundError):
        shutil.rmtree(_shards())


def directory() -> Path:
    """For a user with no home, as in many containers, it is a path that can hold nothing."""
    if chosen := os.environ.get("VECDSL_CACHE_DIR"):
        return Path(chosen)
    # Some releases of platformdirs raise then, and others leave the `~` in place.
    with suppress(RuntimeError):
        if (usual := platformdirs.user_cache_path("vecdsl")).is_absolute():
            return usual
    return Path(os.devnull)


def _shards() -> Path:
    # Eviction deletes whatever a shard holds, so shards lie in a directory that is plainly ours.
    return directory() / "vecdsl-code"


def _path(key: str) -> Path:
    return _shards() / f"{int(key[:8], 16) % SHARDS:02}" / key


def write_atomically(path: Path, data: bytes) -> None:
    """Readers see all of `data` or none. The checksum, not an fsync, covers a power failure."""
    handle, temporary = tempfile.mkstemp(dir=path.parent, suffix=".part")
    try:
        with open(handle, "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def _evict(shard: Path, room: int) -> None:
    """Keep the most recently used files that fit in `room`. A killed writer's age out too."""
    files = []
    with os.scandir(shard) as listing:
        for file in listing:
            with suppress(FileNotFoundError):
                files.append((file.stat().st_mtime_ns, file.stat().st_size, file.path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                os.unlink(path)


def _digest(parts: Iterable[str | bytes]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        digest.update(len(data).to_bytes(8, "little"))
        digest.update(data)
    return digest.digest()


def _sources(package: Traversable) -> Iterator[str | bytes]:
    for item in sorted(package.iterdir(), key=lambda item: item.name):
        if item.name.startswith((".", "__pycache__")):
            continue
        if item.is_dir():
            yield from _sources(item)
        elif item.name.endswith((".py", ".pyc")):
            yield from (item.name, item.read_bytes())


# Taken at import, so that it describes the code that is running even if the files change later.
_COMPILER = _digest([llvmlite.__version__, *_sources(resources.files("vecdsl"))])
