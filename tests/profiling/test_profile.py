from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

import vecdsl as vd
from display.pages import blur, picture, sliding, texts
from example_kernels import data, dense, dense_numpy
from tuning.subjects import by_columns, keep, record_for, totals
from vecdsl.profiling import Comparison, Profile, roofline
from vecdsl.profiling.roofline import Roofline
from vecdsl.profiling.work import Work

ARGUMENTS = data(16, 24), data(24, 8), data(8)
PROFILE = Profile(
    "_$<b>", "cpu", 2e-3, {"<i>": 5e-4, "y": 15e-4}, 10**7, 10**8, Roofline(2e10, 1e11)
)


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    for module in "measuring", "comparing":
        monkeypatch.setattr(f"vecdsl.profiling.{module}.SECONDS", 0)


def drawn(result):
    axes = result.plot(Figure().subplots())
    axes.figure.draw_without_rendering()
    return axes


def test_a_profile_counts_the_work_and_divides_the_time():
    found = vd.profile(sliding(), data(130, 258))
    assert (found.bytes, found.flops) == (4 * (130 * 258 + 128 * 256), 256 * (2 * 130 + 3 * 128))
    assert found.stages.keys() == {"rows", "out"}
    assert sum(found.stages.values()) == pytest.approx(found.seconds)
    assert min(found.seconds, found.efficiency, *found.roofline) > 0


def test_it_takes_constants_defaults_lists_and_compiled_kernels():
    kernel = vd.kernel(lambda x, gain=2.0, *, power=1: x**power * gain)
    assert vd.profile(kernel, [1.0, 2.0], power=2).flops == 4
    assert vd.profile(dense.compile(*ARGUMENTS), *ARGUMENTS).name == "dense"
    with pytest.raises(vd.DefinitionError, match="Decorate it with @vd.kernel"):
        vd.profile(dense_numpy, *ARGUMENTS)


def test_a_device_has_no_stages_and_no_roofline():
    image = data(6, 10)
    on_device = vd.to_device(image, "cuda-emulator")
    for found in vd.profile(blur.on("cuda-emulator"), image), vd.profile(blur, on_device):
        assert (found.target, found.stages, found.efficiency) == ("cuda-emulator", {}, None)
        assert found.bytes == 4 * (60 + 32)
    assert "say nothing of a GPU's" in str(found)
    assert len(drawn(found).lines) == 1


def test_the_table():
    assert str(PROFILE).splitlines() == [
        "_$<b> on cpu: 2.00 ms a call",
        "",
        "         kernel  machine  share",
        "GB/s       5.00     20.0    25%",
        "GFLOP/s    50.0      100    50%",
        "",
        "stage     time  share",
        "<i>     500 µs    25%  #####",
        "y      1.50 ms    75%  ###############",
        "",
        "It reaches 50% of the roofline, which arithmetic sets.",
    ]
    assert "<i>" in texts(picture(PROFILE), ".//td")
    many = replace(PROFILE, stages={f"t{n}": n * 1e-6 for n in range(50)})
    assert "20 others" in str(many)


def test_a_share_of_over_100_percent_is_explained():
    above = replace(PROFILE, seconds=PROFILE.seconds / 100)
    for shown in lambda each: each, lambda each: Comparison({"only": each}):
        assert "Over 100%" in str(shown(above))
        assert "Over 100%" not in str(shown(PROFILE))


def test_the_plot_puts_the_kernel_under_the_roof():
    memory, arithmetic, point = drawn(PROFILE).lines
    assert [*memory.get_xydata()[-1]] == [*arithmetic.get_xydata()[0]] == [5, 100]
    assert [*point.get_xydata()[0]] == [10, 50]
    unknown = replace(PROFILE, flops=None)
    assert "Data decides" in str(unknown)
    assert [bar.get_width() for bar in drawn(unknown).patches] == [5, 20]


def test_a_short_axis_has_several_labels():
    labels = {each.get_text() for each in drawn(PROFILE).get_yticklabels(which="both")}
    assert {"20", "50", "100"} <= labels


def test_the_roofline_is_measured_again_only_if_it_is_beaten(monkeypatch):
    peaks = iter([10.0, 40.0])
    monkeypatch.setattr(roofline, "_measured", {})
    monkeypatch.setattr(roofline, "bandwidth", lambda *_: 7.0)
    monkeypatch.setattr(roofline, "peak_flops", lambda *_: next(peaks))
    works = Work(1, 1, False), Work(1, 1, True), Work(1, 20, False), Work(1, 1, False)
    assert [roofline.roofline_for(each, 1).flops_per_second for each in works] == [10, 5, 40, 40]


def test_schedules_kernels_and_numpy_are_compared():
    s = vd.Schedule()
    s["y"].vectorize("j")
    others = {"lanes": s, "<whole>": vd.kernel(lambda x, w, b: vd.maximum(x @ w + b, 0))}
    found = vd.compare(dense, *ARGUMENTS, schedules=others, against=dense_numpy)
    assert list(found.seconds) == ["NumPy", "automatic", "lanes", "<whole>"]
    assert texts(picture(found), ".//tr/td[1]") == list(found.seconds)
    assert list(vd.compare(dense.with_schedule(s), *ARGUMENTS).seconds) == ["as it is"]


def test_a_comparison_says_where_a_record_replaced_a_schedule(tmp_path, monkeypatch):
    monkeypatch.setenv("VECDSL_CACHE_DIR", str(tmp_path))
    x, mine = data(4, 64), by_columns(loops=("i", "k"))
    keep(record_for(totals.with_schedule(mine), x))
    found = vd.compare(totals, x, schedules={"mine": mine})
    assert found.tuned == ("mine",)
    assert "the schedule of a tuning record: 'mine'" in repr(found)


def test_a_schedule_runs_on_its_own_kind_of_target():
    schedules = {"cpu": vd.Schedule(), "gpu": vd.Schedule("cuda")}
    found = vd.compare(blur.on("cuda-emulator"), data(6, 10), schedules=schedules)
    assert [p.target for p in found.profiles.values()] == ["cuda-emulator", "cpu", "cuda-emulator"]


def test_speed_ups_are_over_the_first():
    found = Comparison({"slow": PROFILE, "fast": replace(PROFILE, seconds=1e-3)})
    assert " ".join(str(found).split()[-8:-1]) == "fast 1.00 ms 2.00 10.0 100 100%"
    assert [bar.get_width() for bar in drawn(found).patches] == [1, 2]


def test_a_wrong_result_is_not_timed(monkeypatch):
    monkeypatch.setattr("vecdsl.profiling.comparing.race", None)
    with pytest.raises(AssertionError, match="the result of 'automatic' differs"):
        vd.compare(dense, *ARGUMENTS, against=lambda x, w, b: x @ w + b)
    with pytest.raises(AssertionError, match="the result of 'linear' differs"):
        vd.compare(dense, *ARGUMENTS, schedules={"linear": vd.kernel(lambda x, w, b: x @ w + b)})


@pytest.mark.parametrize(
    "kernel, options, message",
    [
        (np.add, {}, "expected a kernel"),
        (dense, {"schedules": [vd.Schedule()]}, "gives each schedule or kernel a name"),
        (dense, {"schedules": {"numpy": dense_numpy}}, "gives each schedule or kernel a name"),
        (dense, {"against": 3}, "must be a function"),
    ],
)
def test_bad_comparisons(kernel, options, message):
    with pytest.raises(vd.DefinitionError, match=message):
        vd.compare(kernel, *ARGUMENTS, **options)
