import pickle

import pytest

import vecdsl as vd
from display.pages import blur, floats, on_gpu, picture, plain, sliding, texts
from vecdsl.showing import Listing
from vecdsl.tuning import Tuned


def marks(thing):
    return [each.text for each in picture(thing).iter("span") if "k-" in each.get("class")]


def test_loops_are_marked_and_buffers_have_their_bytes():
    lowered = sliding().lower(floats(10, 258))
    assert marks(lowered) == ["parallel", "vectorized", "vectorized"]
    assert "allocate rows[4, 256]: float32  # 4,096 bytes" in plain(lowered)
    assert str(lowered.schedule) in plain(lowered)
    assert marks(on_gpu().lower(floats(10, 18))) == ["block"] * 2 + ["thread"] * 4


def test_a_size_known_at_run_time_gives_a_formula():
    s = vd.Schedule()
    s["rows"].compute_root()
    compiled = blur.with_schedule(s).compile(floats(None, 12))
    assert "# 40 * image.shape[0] bytes" in plain(compiled)


def test_the_automatic_choices_are_listed():
    lowered = blur.lower(floats(300, 300))
    assert texts(picture(lowered), ".//li") == lowered.explanation.splitlines() != []
    assert all(line in plain(lowered) for line in lowered.explanation.splitlines())


def test_a_whole_schedule_lists_no_choices():
    assert "automatic" not in plain(sliding().lower(floats(10, 258)))


@pytest.mark.parametrize("kernel", [sliding(), on_gpu()], ids=["cpu", "cuda"])
@pytest.mark.parametrize("part", ["loops", "source", "assembly"])
def test_code_is_a_string_that_is_highlighted(kernel, part):
    code = getattr(kernel.lower(floats(6, 10)), part)
    assert isinstance(code, str)
    assert pickle.loads(pickle.dumps(code)).language == code.language
    assert code[1:].language == code.language
    assert code.splitlines()[0] in plain(code)
    assert texts(picture(code), "pre")[0].split() == plain(code).split()
    assert len({each.get("class") for each in picture(code).iter("span")}) > 3


def test_long_code_is_cut_short():
    lines = plain(Listing(("ret void " * 100 + "\n") * 50_000, "llvm")).splitlines()
    assert (len(lines), lines[-1]) == (1001, "... and more than these 1,000 lines")
    assert len(lines[0]) < 410


def test_a_schedule_and_a_tuning_result_are_python():
    schedule = sliding().lower(floats(6, 10)).schedule
    for thing in schedule, Tuned(blur, schedule, 1.5, 1e-3, [], "a machine"):
        assert plain(thing) == repr(thing)
        assert '"out"' in texts(picture(thing), ".//span")


def test_side_by_side():
    image = floats(6, 10)
    shown = vd.side_by_side(on_gpu().lower(image), strips=sliding().compile(image))
    rows = [[cell.strip() for cell in line.split("|")] for line in str(shown).splitlines()]
    assert rows[0] == ["blur for sm_90", "strips"]
    assert rows[2] == ["block for out.yo in 0..2:", "parallel for out.yo in 0..2:"]
    assert "rows[...] = ..." in [row[1] for row in rows]
    assert len(picture(shown).findall(".//div[@class='half']")) == 2


@pytest.mark.parametrize("arguments", [(), (vd.Schedule(), vd.Schedule())])
def test_side_by_side_says_what_it_takes(arguments):
    with pytest.raises(vd.DefinitionError, match=r"with_schedule\(s\).lower\(x\)"):
        vd.side_by_side(*arguments)


def test_names_are_escaped_and_nothing_is_fetched():
    name = '<img src="a">&\n\x1b[31m'

    def function(x):
        first = vd.func(x.shape, lambda i: x[i] * 2, name=name)
        return vd.func(x.shape, lambda i: first[i] + 1, name=f"</pre>{name}")

    function.__name__, s, x = name, vd.Schedule(), floats(8)
    s[f"</pre>{name}"].split("i", 4, into=(name, "ii"))
    s[name].compute_at(f"</pre>{name}", name)
    kernel = vd.kernel(function).with_schedule(s)
    untraced = kernel._repr_mimebundle_()
    lowered = kernel.lower(x)
    shown = [
        kernel,
        s,
        lowered,
        lowered.loops,
        kernel.visits(x),
        vd.side_by_side(**{name: lowered}),
    ]
    for bundle in [untraced, *[each._repr_mimebundle_() for each in shown]]:
        assert "&lt;img" in bundle["text/html"]
        for danger in "<img", "<script", "\x1b", "http", "url(":
            assert danger not in bundle["text/html"]
        assert "\x1b" not in bundle["text/plain"]


def test_importing_vecdsl_imports_no_display(fresh_process):
    loaded = fresh_process("""
        import sys, vecdsl
        heavy = "pygments", "matplotlib", "IPython", "vecdsl.display", "vecdsl.profiling"
        print([name for name in heavy if name in sys.modules], {*vecdsl.__all__} - {*dir(vecdsl)})
    """)
    assert loaded == "[] set()"
