"""The JSON that wraps what is stored: which format it has, in which version, and a checksum.

    {"format": "vecdsl kernel", "version": 1, "sha256": "...", "kernel": {...}}

The checksum is of `kernel` with sorted keys and no spaces, so reformatting the text does no harm.
"""

import hashlib
import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from vecdsl import parsing
from vecdsl.errors import FormatError, located

T = TypeVar("T")


@dataclass(frozen=True)
class Envelope:
    """`noun` is what errors call a text in this format, and `remedy` their way out of damage.

    What is sealed lies under the key `field`.
    """

    format: str
    version: int
    noun: str
    remedy: str
    field: str = "kernel"

    def seal(self, kernel: object) -> bytes:
        header = {"format": self.format, "version": self.version, "sha256": _checksum(kernel)}
        data = _compact(header | {self.field: kernel})
        if excess := parsing.excess(data):
            raise FormatError(located(f"cannot write {self.noun}: {excess} Split it up."))
        return data

    def open(self, data: bytes, origin: str, decode: Callable[[Any], T]) -> T:
        """`decode` of what was sealed. `origin` names where `data` comes from, for errors."""
        try:
            return decode(self._kernel(data))
        except RecursionError:
            cause = f"it is nested too deeply to be {self.noun}."
        except FormatError as error:
            cause = str(error).removeprefix(located(""))
        raise FormatError(located(f"cannot load {origin}: {cause}"))

    def damaged(self, problem: str) -> FormatError:
        return FormatError(f"it is damaged: {problem}. {self.remedy}")

    def check_fields(self, data: object, what: str, fields: Collection[str]) -> None:
        if not isinstance(data, dict) or data.keys() != set(fields):
            raise self.damaged(f"{what} needs exactly the fields {', '.join(fields)}")

    def _kernel(self, data: bytes) -> Any:
        if excess := parsing.excess(data):
            raise FormatError(f"it is too large to be {self.noun}: {excess}")
        try:
            file = json.loads(data)
        except ValueError:
            raise FormatError(f"it is cut short, damaged, or not {self.noun}.") from None
        if not isinstance(file, dict) or file.get("format") != self.format:
            raise FormatError(f"it is not {self.noun}.")
        version = file.get("version")
        if type(version) is not int or version < 1:
            raise self.damaged("it has no version")
        if version > self.version:
            raise FormatError(
                f"it has format version {version}, and this release of vecdsl reads up to "
                f"{self.version}. Upgrade vecdsl."
            )
        if file.get("sha256") != _checksum(file.get(self.field)):
            raise self.damaged("its checksum does not match")
        return file.get(self.field)


def _compact(data: object, sort_keys: bool = False) -> bytes:
    return json.dumps(data, separators=(",", ":"), sort_keys=sort_keys).encode()


def _checksum(kernel: object) -> str:
    return hashlib.sha256(_compact(kernel, sort_keys=True)).hexdigest()
