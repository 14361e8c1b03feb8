"""The progress bar and the plot."""

import sys
from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from tuning.subjects import lanes, waves
from vecdsl.tuning import Trial, Tuned
from vecdsl.tuning.progress import Progress

TRIALS = [
    Trial(1, "timed", lanes(8), {}, 1e-3, 1.5, ""),
    Trial(2, "crashed", None, {}, None, None, "its process ended"),
    Trial(3, "timed", lanes(4), {}, 2e-3, 0.75, ""),
]
RESULT = Tuned(waves, lanes(8), 1.4, 1e-3, TRIALS, "a machine")


@pytest.mark.parametrize(
    "is_notebook, asked, is_shown",
    [(False, None, False), (True, None, True), (True, False, False), (False, True, True)],
)
def test_where_the_bar_is_shown(is_notebook, asked, is_shown, monkeypatch, capsys):
    if is_notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    bar = Progress("blur", 10, asked)
    bar.show(7, 1.25, is_last=True)
    bar.close()
    text = capsys.readouterr().err
    assert "10/10 s, 7 trials, best 1.25x" in text if is_shown else not text


def test_the_plot_has_each_trial_and_the_best_so_far():
    axes = RESULT.plot(Figure().subplots())
    lines = {each.get_label(): list(each.get_ydata()) for each in axes.lines}
    assert lines == {
        "trial": [1.5, 0.75],
        "best so far": [1, 1.5, 1.5],
        "confirmed": [1.4, 1.4],
        "not timed": [0],
    }


def test_a_run_with_no_trials_plots_on_axes_of_its_own(tmp_path):
    from matplotlib import pyplot

    figure = replace(RESULT, trials=()).plot().figure
    figure.savefig(tmp_path / "history.svg")
    pyplot.close(figure)
    assert "seconds of search" in (tmp_path / "history.svg").read_text()


def test_the_result_starts_with_its_figures():
    assert str(replace(RESULT, trials=TRIALS[:1], interrupted=True)).splitlines()[:2] == [
        "# 'waves': 1.40 times as fast, 1 ms, after 1 trial and an interrupt",
        "# on a machine",
    ]
