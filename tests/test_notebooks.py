"""The notebooks as they are saved. `pytest --nbmake notebooks` runs them."""

import json
import re
from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
pytestmark = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def cells(path, kind):
    return [each for each in json.loads(path.read_bytes())["cells"] if each["cell_type"] == kind]


def test_was_run_once_from_the_top(path):
    counts = [cell["execution_count"] for cell in cells(path, "code")]
    assert counts == list(range(1, len(counts) + 1))


def test_only_the_marked_cells_failed(path):
    for cell in cells(path, "code"):
        has_failed = any(each["output_type"] == "error" for each in cell["outputs"])
        assert has_failed == ("raises-exception" in cell["metadata"].get("tags", ())), cell["id"]


def test_holds_no_warning_widget_or_path(path):
    outputs = [each for cell in cells(path, "code") for each in cell["outputs"]]
    assert not [each for each in outputs if each.get("name") == "stderr"]
    assert "widgets" not in json.loads(path.read_bytes())["metadata"]
    for each in outputs:
        each.get("data", {}).pop("image/png", None)
    assert not re.findall(r"/(?:home|root|tmp|usr)/\S*|\S*site-packages|\S*\.py\b", repr(outputs))


def test_is_small(path):
    assert path.stat().st_size < 400_000


def test_links_lead_somewhere(path):
    prose = "".join(line for cell in cells(path, "markdown") for line in cell["source"])
    links = re.findall(r"\]\(([^)#]+)", prose)
    assert links
    assert not [link for link in links if not (path.parent / link).exists()]
