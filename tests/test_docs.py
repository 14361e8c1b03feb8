"""The examples in the README and in docs/ run, and print what they show.

A page's blocks share one namespace. A `python` block is run, and a `pycon` block is a doctest.
"""

import doctest
import re
from pathlib import Path

import pytest

import vecdsl as vd

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|pycon)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FENCED = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_examples(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        kind, source = block.groups()
        line = text.count("\n", 0, block.start(2))
        if kind == "python":
            exec(compile("\n" * line + source, str(page), "exec"), namespace)
        else:
            test = doctest.DocTestParser().get_doctest(source, namespace, "", str(page), line)
            runner, report = doctest.DocTestRunner(False, False, doctest.ELLIPSIS), []
            assert not runner.run(test, out=report.append, clear_globs=False).failed, report[0]
            namespace.update(test.globs)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples(page)


def test_wrong_example_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 1\n```\n\n```pycon\n>>> x\n2\n```\n")
    with pytest.raises(AssertionError, match="line 6"):
        run_examples(page)


def test_every_public_name_is_documented():
    words = set(re.findall(r"\w+", " ".join(page.read_text("utf-8") for page in PAGES)))
    assert not set(vd.__all__) - words


def test_every_directive_is_shown():
    text = (ROOT / "docs/directives.md").read_text("utf-8")
    directives = {name for name in dir(vd.Schedule()["f"]) if not name.startswith("_")}
    assert directives <= set(re.findall(r"\.(\w+)\(", text))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", FENCED.sub("", page.read_text("utf-8")))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
