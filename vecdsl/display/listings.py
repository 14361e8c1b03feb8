"""Highlighted code."""

from collections.abc import Iterable
from itertools import islice
from typing import ClassVar, get_args

from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import RegexLexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Keyword, Name, Number, Text

from vecdsl.display.markup import Display, Markup, tag
from vecdsl.schedule.directives import Kind

MOST_LINES, _WIDEST = 1000, 400
_KEYWORDS = "for|in|if|else|let|allocate|free|prefetch|combine|break|raise"


class _Loops(RegexLexer):
    tokens: ClassVar = {
        "root": [
            *[(rf"\b{kind}(?= for )", getattr(Keyword, kind.title())) for kind in get_args(Kind)],
            (r"(?<=for )\S+(?= in )", Name.Label),
            (rf"(?<![^ \n])({_KEYWORDS})(?=[ :])", Keyword),
            (r"  # .*|^\.\.\. .*", Comment),
            (r"(bool|u?int\d+|b?float\d+)\b", Keyword.Type),
            (r"\d+(\.\d+)?(e[+-]?\d+)?", Number),
            (r"[^\W\d][\w.#]*|.|\n", Text),
        ]
    }


def cut(lines: Iterable[str], most: int = MOST_LINES) -> str:
    """The first `most` lines, none too wide, and a last one that says if there are more."""
    kept = [
        each if len(each) <= _WIDEST else f"{each[:_WIDEST]} ..."
        for each in islice(lines, most + 1)
    ]
    if len(kept) > most:
        kept[most] = f"... and more than these {most:,} lines"
    return "\n".join(kept)


def highlighted(code: str, language: str) -> Markup:
    lexer = _Loops() if language == "loops" else get_lexer_by_name(language)
    return tag("pre", Markup(highlight(code, lexer, HtmlFormatter(nowrap=True))))


def listing(code: str, language: str) -> Display:
    text = cut(code.splitlines())
    is_prose = language == "text"
    return Display(
        text, tag("pre", text, kind="prose") if is_prose else highlighted(text, language)
    )
