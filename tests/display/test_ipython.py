"""Cells, in a real IPython shell."""

import gc
import re
import sys
import weakref

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import vecdsl as vd
from vecdsl.lang.stages import Algorithm
from vecdsl.runtime.loader import Library

CELL = """\
@vd.kernel
def scaled(x):
    @vd.func(x.shape)
    def y(i):
        return {}
    return y
"""


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Its next cell is In[2]."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    # A shell takes over these.
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    made = InteractiveShell.instance(config=Config(HistoryManager=Config(enabled=False)))
    run(made, "import numpy as np, vecdsl as vd; x = np.ones(4, np.float32)")
    yield made
    made.cleanup()
    InteractiveShell.clear_instance()


def run(shell, cell):
    return shell.run_cell(cell, store_history=True)


def test_an_edited_kernel_replaces_the_old_one_and_leaves_nothing(shell):
    def alive():
        gc.collect()
        return sum(type(each) in (Algorithm, Library, vd.Kernel) for each in gc.get_objects())

    counts, kernels = [], []
    for gain in range(2, 6):
        cell = CELL.format(f"x[i] * {gain}") + "result = scaled(x)\nfast = scaled.lower(x)"
        run(shell, cell).raise_error()
        assert list(shell.user_ns["result"]) == [gain] * 4
        for name in "scaled", "fast":
            shown = shell.display_formatter.format(shell.user_ns[name])[0]
            assert f"* {gain}" in shown["text/plain"]
            assert "<style>" in shown["text/html"]
        kernels.append(weakref.ref(shell.user_ns["scaled"]))
        counts += [alive()] if gain in (2, 5) else []
    assert [each() is None for each in kernels] == [True, True, True, False]
    assert counts[1] <= counts[0]


@pytest.mark.parametrize(
    "value, kind, line",
    [("x[i] if i else 0", vd.DefinitionError, 5), ("x[i + 1]", vd.BoundsError, 3)],
)
def test_an_error_names_the_cell_and_shows_no_compiler(shell, capsys, value, kind, line):
    run(shell, CELL.format(value))
    error = run(shell, "scaled(x)").error_in_exec
    assert isinstance(error, kind)
    assert str(error).startswith(f"Cell In[2], line {line}: ")
    printed = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert "Cell In[3], line 1" in printed
    assert ".py" not in printed


def test_a_schedule_a_result_and_a_warning_name_their_cells(shell):
    run(shell, CELL.format("x[i] * np.sqrt(2)"))
    run(shell, "s = vd.Schedule()\ns['y'].vectorize('z')")
    with pytest.warns(vd.Float64Warning) as caught:
        error = run(shell, "scaled.with_schedule(s)(x)").error_in_exec
    assert (caught[0].filename, caught[0].lineno) == ("Cell In[2]", 5)
    assert str(error).startswith("Cell In[3], line 2: ")
    error = run(shell, "x = x + 1\nvd.kernel(lambda x: None)(x)").error_in_exec
    assert str(error).startswith("Cell In[5], line 2: ")


def test_code_is_shown_as_lines_and_not_as_a_quoted_string(shell):
    run(shell, CELL.format("x[i]"))
    loops = run(shell, "scaled.lower(x).loops").result
    assert shell.display_formatter.format(loops)[0]["text/plain"] == loops.rstrip()
