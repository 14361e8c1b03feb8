"""The short programs in examples/ run. Each checks its own results before it prints."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
PRINTED = {
    "bilinear_sampling": "the colour at",
    "convolution_1d": 'vectorize("ii")',
    "cyclic_shift": "is [5. 6. 0. 1. 2. 3. 4.]",
    "own_gradients": "expm1 gives 3e-07",
    "selective_scan": "the last output is",
    "time_warping": "nearest to number 5",
    "triangle_counting": "triangles among",
}


@pytest.mark.parametrize("name", PRINTED)
def test_example(name, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert PRINTED[name] in capsys.readouterr().out
