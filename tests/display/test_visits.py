import textwrap

import numpy as np
import pytest

import vecdsl as vd
from display.pages import blur, floats, on_gpu, picture, sliding, texts
from example_kernels import dense


def shows(shown, grid):
    """Whether `grid` is part of the text, apart from its spacing."""
    wanted, found = (
        "\n".join(" ".join(line.split()) for line in each.strip().splitlines())
        for each in (textwrap.dedent(grid), str(shown))
    )
    return wanted in found


def test_tiles_and_what_each_needs():
    s = vd.Schedule()
    s["out"].tile(y=2, x=2).reorder("xo", "yo")
    s["rows"].compute_at("out", "yo").vectorize("x")
    shown = blur.with_schedule(s).visits(floats(6, 5))
    order = """
        rows[y, x]: 18 elements, and 6 again
         0  0   8
         1  1   9
        *2 *2 *10
        *3 *3 *11
         6  6  14
         7  7  15
        out[y, x]: 12 elements
         0  1  8
         2  3  9
         4  5 10
         6  7 11
    """
    tile = """
        One tile: out.xo = 0, out.yo = 1. # is computed in it, and - earlier.
        rows[y, x]: 8 elements
        - - .
        - - .
        # # .
        # # .
        # # .
        # # .
    """
    assert shows(shown, order)
    assert shows(shown, tile)
    first = picture(shown).findall(".//svg")[1]
    assert texts(first, "text") == ["0", "1", "8", "2", "3", "9", "4", "5", "10", "6", "7", "11"]


def test_a_window_slides_and_parallel_tasks_share_steps():
    shown = sliding().visits(floats(6, 6))
    assert shows(shown, "out[y, x]: 16 elements\n0 0 0 0\n1 1 1 1\n0 0 0 0\n1 1 1 1")
    assert shows(shown, "rows[y, x]: 24 elements, and 8 again")
    assert picture(shown).findall(".//svg")[1].find("path").get("d").count("h") == 4


def test_a_block_computes_its_halo():
    shown = on_gpu().visits(floats(6, 10))
    assert shows(shown, "rows[y, x]: 16 elements")
    assert shows(shown, "out[y, x]: 8 elements")


def test_a_reduction_is_stored_at_its_end_and_a_cache_is_a_producer():
    s = vd.Schedule()
    s["y"].split("j", 2).reorder("jo", "k", "i", "ji").cache_read("w", at="jo")
    shown = dense.with_schedule(s).visits(floats(2, 3), floats(3, 4), floats(4))
    assert shows(shown, "y[i, j]: 8 elements\n0 1 4 5\n2 3 6 7")
    assert shows(shown, "w_cache[i0, i1]: 6 elements\n- - # #\n- - # #\n- - # #")


def test_a_reverse_recurrence_of_an_int_size_shows_one_plane():
    @vd.kernel
    def countdown(n):
        return vd.recurrence((2, n, 1), np.int64, over="t", reverse=True, name="x")(
            lambda x, b, t, j: vd.where(t == n - 1, b, x[b, t + 1, j] + 1)
        )

    s = vd.Schedule()
    s["x"].reorder("b", "t", "j")
    assert shows(countdown.with_schedule(s).visits(3), "x[0, t, j]: 3 elements\n2\n1\n0")


@vd.kernel
def histogram(image):
    bins = vd.func(lambda y, x: image[y, x] % 4, name="bins")
    return vd.scatter(4, image.shape, lambda y, x: (bins[y, x], 1), name="counts")


PIXELS = vd.Spec((3, 5), np.int32)


def test_a_scatter_is_drawn_over_its_domain():
    s = vd.Schedule()
    s["counts"].split("x", 2).reorder("xo", "y", "xi").vectorize("xi")
    s["bins"].compute_at("counts", "xo")
    shown = histogram.with_schedule(s).visits(PIXELS)
    assert shows(shown, "counts, over (y, x): 15 updates\n0 0 3 3 6\n1 1 4 4 7\n2 2 5 5 8")
    assert shows(shown, "counts, over (y, x): 6 updates\n- - # # .")


@pytest.mark.parametrize("target, directive", [("cpu", "parallel"), ("cuda", "gpu_blocks")])
def test_a_scatter_with_private_copies_is_drawn_without_their_merging(target, directive):
    s = vd.Schedule(target)
    getattr(s["counts"], directive)("y")
    shown = histogram.with_schedule(s).on(target).visits(PIXELS)
    assert shows(shown, "counts, over (y, x): 15 updates" + "\n0 1 2 3 4" * 3)
    assert "Blue lines" in shown._repr_mimebundle_()["text/html"]
    assert "again" not in shown._repr_mimebundle_()["text/html"]


def test_what_cannot_be_drawn_is_named():
    @vd.kernel
    def first_few(x):
        bins = vd.func(lambda k: x[k] % 4, name="bins")
        return vd.scatter(4, x[0], lambda k: (bins[k], 1), name="counts")

    assert str(first_few.visits(vd.Spec((9,), np.int32))).splitlines() == [
        "Inlined into their readers: bins.",
        "Data decides where these store: counts.",
    ]
    assert "Nothing is stored" in str(blur.visits(floats(2, 2)))


def test_a_large_domain_is_cut_short(monkeypatch):
    monkeypatch.setattr("vecdsl.display.walking._MOST_ITERATIONS", 2000)
    s = vd.Schedule()
    s["out"].tile(y=8, x=8)
    s["rows"].inline()
    shown = blur.with_schedule(s).visits(floats(10**5, 10**5))
    assert str(shown).endswith("This is only a part. Pass arrays of at most 32 by 48.")
    assert len(picture(shown).findall(".//rect")) <= 32 * 48


def test_every_size_is_needed():
    with pytest.raises(vd.ShapeError, match=r"test_visits.py:\d+: a picture needs every size"):
        blur.visits(floats(None, 8))
