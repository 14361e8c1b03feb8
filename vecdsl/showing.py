"""The hook by which a notebook shows an object. `vecdsl.display` is imported at its first use."""

from typing import Any, Self, SupportsIndex


class Shown:
    """What `vecdsl.display` can show."""

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        from vecdsl.display.choosing import display_of

        return display_of(self)._repr_mimebundle_()


class Listing(Shown, str):
    """Code, as a string that a notebook highlights. `language` is "loops" or a name in Pygments."""

    language: str

    def __new__(cls, code: str, language: str = "text") -> Self:
        made = super().__new__(cls, code)
        made.language = language
        return made

    def __getitem__(self, part: SupportsIndex | slice) -> str:
        """A slice is highlighted too."""
        code = super().__getitem__(part)
        return Listing(code, self.language) if isinstance(part, slice) else code

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """IPython would otherwise prefer its own rule for a string."""
        printer.text(self._repr_mimebundle_()["text/plain"])
