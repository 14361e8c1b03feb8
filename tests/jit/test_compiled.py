import copy
import hashlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, dense, dense_numpy, doubled, same

# What the first release saved of `compiled_example()`. Every later one must open it.
VERSION_1 = Path(__file__).with_name("kernel_version_1.vd")


def compiled_example():
    weights = np.float32([1, -2, 3])

    @vd.kernel
    def example(x, scale, rows, unused, *, shift):
        vd.require(rows <= x.shape[0], "x has too few rows")
        sums = (x[:rows] * weights).sum(axis=1).named("sums")
        return sums * scale + shift, x.max()

    s = vd.Schedule()
    s["sums"].split("i0", 5)
    return example.with_schedule(s).compile(vd.Spec((None, 3), np.float32), 0.0, 0, None, shift=7)


def assert_is_the_example(compiled):
    for x, scale, rows in [(data(9, 3), 0.5, 8), (data(3, 4).T, 2, 1)]:
        sums, top = compiled(x, scale, rows, None)
        same(sums, x[:rows] @ np.float32([1, -2, 3]) * scale + 7)
        assert top == x.max()
    assert 's["sums"].split("i0", 5)' in str(compiled.schedule)
    with pytest.raises(vd.ShapeError, match=r"^test_compiled.py:\d+: x has too few rows"):
        compiled(data(2, 3), 1.0, 3, None)


def resealed(change):
    """The saved example after `change(its kernel)`, with a checksum to match."""
    file = json.loads(VERSION_1.read_bytes())
    change(file["kernel"])
    text = json.dumps(file["kernel"], separators=(",", ":"), sort_keys=True)
    return json.dumps(file | {"sha256": hashlib.sha256(text.encode()).hexdigest()}).encode()


def test_compile_compiles_at_once_and_for_every_run_time_size(compiles):
    double = vd.kernel(doubled).compile(vd.Spec((None, 3), np.float32))
    assert compiles() == 1
    for n in range(5):
        same(double(data(n, 3)), data(n, 3) * 2)
        same(double(data(n, 3), out=data(n, 3)), data(n, 3) * 2)
    assert compiles() == 1


def test_it_shows_what_lower_shows():
    arguments = data(2, 3), data(3, 4), data(4)
    compiled, lowered = dense.compile(*arguments), dense.lower(*arguments)
    for view in ("schedule", "loops", "source", "assembly"):
        assert getattr(compiled, view) == getattr(lowered, view)


@pytest.mark.parametrize(
    "arguments, error, message",
    [
        ((data(2, 4), 1.0, 1, None), vd.ShapeError, r"'x' has shape \(2, 4\)"),
        ((data(3), 1.0, 1, None), vd.ShapeError, r"'x' has shape \(3,\)"),
        ((np.ones((2, 3)), 1.0, 1, None), vd.DefinitionError, "'x' is an array of float64"),
        ((1.0, 1.0, 1, None), vd.DefinitionError, "'x' is a Python float"),
        ((data(2, 3), None, 1, None), vd.DefinitionError, "'scale' is None"),
        ((data(2, 3), 1.0, 1.0, None), vd.DefinitionError, "'rows' is a Python float"),
        ((data(2, 3), 1.0, 1, [1]), vd.DefinitionError, "'unused' is an array"),
        ((data(2, 3),), vd.DefinitionError, "takes 4 arguments, not 1"),
    ],
)
def test_other_arguments_are_refused(arguments, error, message):
    compiled = compiled_example()
    compiled(data(2, 3), 1.0, 1, None)
    with pytest.raises(error, match=message) as raised:
        compiled(*arguments)
    assert "example(x: float32[None, 3], scale: float, rows: int, unused: None)" in str(
        raised.value
    )


def test_constants_are_fixed():
    with pytest.raises(vd.DefinitionError, match="constants were fixed"):
        compiled_example()(data(2, 3), 1.0, 1, None, shift=8)


def test_pins_are_fixed():
    repeat = vd.kernel(lambda x, n: sum(x for _ in range(n))).compile(data(4), 2)
    same(repeat(data(4), 2), data(4) * 2)
    with pytest.raises(vd.ShapeError, match="traced for sizes that give 2"):
        repeat(data(4), 3)


def test_it_cannot_become_part_of_a_kernel():
    double = vd.kernel(doubled).compile(data(3))
    with pytest.raises(vd.DefinitionError, match="has its source"):
        vd.kernel(lambda x: double(x))(data(3))


def test_a_saved_kernel_opens_again(tmp_path):
    compiled_example().save(tmp_path / "first.vd")
    loaded = vd.load(str(tmp_path / "first.vd"))
    assert_is_the_example(loaded)
    loaded.save(tmp_path / "second.vd")
    assert (tmp_path / "second.vd").read_bytes() == (tmp_path / "first.vd").read_bytes()


def test_version_1_opens():
    assert_is_the_example(vd.load(VERSION_1))


def test_a_file_may_be_reformatted(tmp_path):
    text = json.dumps(json.loads(VERSION_1.read_bytes()), indent=2, sort_keys=True)
    (tmp_path / "pretty.vd").write_text(text, "utf-8-sig", newline="\r\n")
    assert_is_the_example(vd.load(tmp_path / "pretty.vd"))


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda saved: b"", "cut short"),
        (lambda saved: saved[:-20], "cut short"),
        (lambda saved: pickle.dumps([1]), "not a saved kernel"),
        (lambda saved: vd.Schedule().to_json().encode(), "not a saved kernel"),
        (lambda saved: b"[" * 100_000, "nested too deeply"),
        (lambda saved: saved.replace(b'"version":1', b'"version":3', 1), "version 3.*Upgrade"),
        (lambda saved: saved.replace(b'"version":1', b'"version":"1"', 1), "no version"),
        (lambda saved: saved.replace(b'"factor":5', b'"factor":4'), "checksum"),
        (lambda saved: resealed(lambda k: k.pop("extents")), "exactly the fields"),
        (lambda saved: resealed(lambda k: k["extents"].update(rows=1)), "fixed extents"),
        (lambda saved: resealed(lambda k: k["extents"].update({"x.shape[1]": -1})), "extents"),
        (lambda saved: resealed(lambda k: k["algorithm"]["stages"].pop()), "algorithm"),
        (lambda saved: resealed(lambda k: k["schedule"].clear()), "damaged schedule"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, damage, message):
    (tmp_path / "bad.vd").write_bytes(damage(VERSION_1.read_bytes()))
    pattern = rf"^test_compiled.py:\d+: cannot load '.*bad.vd': .*{message}"
    with pytest.raises(vd.FormatError, match=pattern):
        vd.load(tmp_path / "bad.vd")


def test_a_compiled_kernel_pickles_without_its_source():
    assert_is_the_example(pickle.loads(pickle.dumps(compiled_example())))


def test_a_kernel_pickles_by_name():
    assert pickle.loads(pickle.dumps(dense)) is dense
    same(pickle.loads(pickle.dumps(vd.kernel(doubled)))(data(3)), data(3) * 2)


@pytest.mark.parametrize("clone", [lambda k: pickle.loads(pickle.dumps(k)), copy.deepcopy])
def test_a_copy_of_a_kernel_keeps_its_schedule(clone):
    arguments, s = (data(5, 3), data(3, 7), data(7)), vd.Schedule()
    s["y"].split("i", 2)
    again = clone(dense.with_schedule(s))
    same(again(*arguments), dense_numpy(*arguments))
    assert 's["y"].split("i", 2)' in str(again.lower(*arguments).schedule)
