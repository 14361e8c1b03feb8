"""The hook by which a notebook shows an object. `vecdsl.display` is imported at its first use."""

from typing import Any, Self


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

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """IPython would otherwise prefer its own rule for a string."""
        printer.text(self._repr_mimebundle_()["text/plain"])
