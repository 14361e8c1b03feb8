"""HTML in which all text is escaped, and `Display`, which pairs it with plain text."""

import html
import re
from importlib import resources

from vecdsl.lower.printing import label

_STYLE = re.sub(r"(/\*.*?\*/|\s)+", " ", (resources.files(__package__) / "style.css").read_text())


class Markup(str):
    """A string that is HTML already."""


def joined(*parts: object) -> Markup:
    return Markup("".join(p if isinstance(p, Markup) else html.escape(str(p)) for p in parts))


def tag(name: str, /, *children: object, kind: str = "", **attributes: object) -> Markup:
    """`kind` is the element's class. An underscore in an attribute's name stands for a hyphen."""
    attributes = {"class": kind, **attributes} if kind else attributes
    pairs = [f' {k.replace("_", "-")}="{html.escape(str(v))}"' for k, v in attributes.items()]
    return Markup(f"<{name}{''.join(pairs)}>{joined(*children)}</{name}>")


def title(text: str) -> Markup:
    return tag("div", text, kind="title")


def note(text: str) -> Markup:
    return tag("div", text, kind="note")


def shortened(text: str, most: int) -> str:
    """One printable line of at most `most` characters."""
    text = label(text)
    return text if len(text) <= most else f"{text[: most - 3]}..."


class Display:
    """A notebook shows it as a picture, and `print` as text."""

    def __init__(self, text: str, *body: Markup) -> None:
        self._text, self._body = text.rstrip("\n"), joined(*body)

    def __repr__(self) -> str:
        return self._text

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        # Jupyter strips style sheets, MathML and SVG from a notebook that is not yet trusted.
        # The sheet is what shows the picture and hides the text, so the text is seen there.
        page = joined(
            tag("style", Markup(_STYLE)),
            tag("pre", self._text, kind="vd-plain"),
            tag("div", self._body, kind="vd mathjax_ignore tex2jax_ignore", style="display: none"),
        )
        return {"text/plain": self._text, "text/html": str(page)}
