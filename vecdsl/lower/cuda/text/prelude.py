"""The paragraphs of `prelude.cu` that a source needs."""

import functools
import re
from importlib import resources

_DEFINED = re.compile(r"typedef .* (\w+);|(\w+) \{ T lanes|__forceinline__ \w+ (\w+)\(")


def prelude_for(helpers: list[str], functions: str) -> str:
    """What goes before `functions`. `helpers` are further paragraphs for the namespace."""
    text, types, own = "\n".join([*helpers, functions]), list[str](), list[str]()
    for name, paragraph in reversed(_paragraphs()):
        is_type = paragraph.startswith("typedef")
        if re.search(rf"\b{name}\b" if is_type else rf"\bvd::{name}\b", text):
            (types if is_type else own).insert(0, paragraph)
            text += f"\n{paragraph}"
    namespace = ["namespace vd {", *own, *helpers, "}  // namespace vd"] if own or helpers else []
    return "".join(f"{part}\n\n" for part in ("\n".join(types), *namespace) if part)


@functools.cache
def _paragraphs() -> list[tuple[str, str]]:
    """Each uses only those before it."""
    text = resources.files(__package__).joinpath("prelude.cu").read_text()
    found = [(_DEFINED.search(each), each.strip()) for each in text.split("\n\n")]
    return [(match[match.lastindex or 0], paragraph) for match, paragraph in found if match]
