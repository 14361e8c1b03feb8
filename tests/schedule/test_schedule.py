import copy
import json
import pickle

import numpy as np
import pytest

import vecdsl as vd
from vecdsl.schedule.directives import Directive

EVERY_DIRECTIVE = """\
s = vd.Schedule()
s["a"].split("x", 8).split("y", 4, into=("p", "q")).tile(i=6, j=64).reorder("jo", "io")
s["b"].fuse("i", "j", into="t").vectorize("k").vectorize("l", 16).unroll("m").unroll("n", 2)
s["c"].parallel("i").compute_at("a", "p").store_at("a", "xo").cache_read("w", at="i")
s["d"].inline()
s["e"].compute_root().compute_with("b", "t")
s["f"]"""

# What the first release wrote for it. Every later one must read this text.
VERSION_1 = """{"version": 1, "target": "cpu", "stages": [
  {"stage": "a", "directives": [
    {"directive": "split", "loop": "x", "factor": 8, "into": null},
    {"directive": "split", "loop": "y", "factor": 4, "into": ["p", "q"]},
    {"directive": "tile", "factors": [["i", 6], ["j", 64]]},
    {"directive": "reorder", "loops": ["jo", "io"]}]},
  {"stage": "b", "directives": [
    {"directive": "fuse", "outer": "i", "inner": "j", "into": "t"},
    {"directive": "vectorize", "loop": "k", "width": null},
    {"directive": "vectorize", "loop": "l", "width": 16},
    {"directive": "unroll", "loop": "m", "factor": null},
    {"directive": "unroll", "loop": "n", "factor": 2}]},
  {"stage": "c", "directives": [
    {"directive": "parallel", "loop": "i"},
    {"directive": "compute_at", "host": "a", "loop": "p"},
    {"directive": "store_at", "host": "a", "loop": "xo"},
    {"directive": "cache_read", "source": "w", "at": "i"}]},
  {"stage": "d", "directives": [{"directive": "inline"}]},
  {"stage": "e", "directives": [
    {"directive": "compute_root"},
    {"directive": "compute_with", "host": "b", "loop": "t"}]},
  {"stage": "f", "directives": []}]}
"""

GPU_DIRECTIVES = """\
s = vd.Schedule("cuda")
s["a"].gpu_blocks("i", "j").gpu_threads("k").gpu_tile(y=8, x=32)"""

GPU_VERSION_1 = """{"version": 1, "target": "cuda", "stages": [
  {"stage": "a", "directives": [
    {"directive": "gpu_blocks", "loops": ["i", "j"]},
    {"directive": "gpu_threads", "loops": ["k"]},
    {"directive": "gpu_tile", "factors": [["y", 8], ["x", 32]]}]}]}
"""

LATER_DIRECTIVES = """\
s = vd.Schedule()
s["a"].cache_write().defer()
s["b"].store_along("y").stream(above=4096).prefetch("w", ahead=512)"""

VERSION_2 = """{"version": 2, "target": "cpu", "stages": [
  {"stage": "a", "directives": [{"directive": "cache_write"}, {"directive": "defer"}]},
  {"stage": "b", "directives": [
    {"directive": "store_along", "axis": "y"},
    {"directive": "stream", "above": 4096},
    {"directive": "prefetch", "source": "w", "ahead": 512}]}]}
"""

JOINED = """\
s = vd.Schedule()
s["b"].join("a")"""

VERSION_3 = """{"version": 3, "target": "cpu", "stages": [
  {"stage": "b", "directives": [{"directive": "join", "host": "a"}]}]}
"""

EXAMPLES = [EVERY_DIRECTIVE, GPU_DIRECTIVES, LATER_DIRECTIVES, JOINED]


def built(source):
    scope = {"vd": vd, "np": np, "s": vd.Schedule()}
    exec(source, scope)
    return scope["s"]


def with_directive(directive):
    stages = [{"stage": "a", "directives": [directive]}]
    return json.dumps({"version": 1, "target": "cpu", "stages": stages})


def test_the_examples_have_every_directive():
    directives = [each for source in EXAMPLES for each in built(source).directives]
    assert set(map(type, directives)) == set(Directive.__subclasses__())


@pytest.mark.parametrize("source", EXAMPLES)
def test_it_prints_as_the_python_that_built_it(source):
    assert str(built(source)) == source


@pytest.mark.parametrize(
    "text, source",
    [(GPU_VERSION_1, GPU_DIRECTIVES), (VERSION_2, LATER_DIRECTIVES), (VERSION_3, JOINED)],
)
def test_each_version_is_read_and_the_earliest_that_serves_is_written(text, source):
    assert vd.Schedule.from_json(text) == built(source)
    assert json.loads(built(source).to_json()) == json.loads(text)


@pytest.mark.parametrize(
    "source",
    [
        "",
        *EXAMPLES,
        's = vd.Schedule("cuda"); s["y"].split("i", 2)',
        's["y.k"].split("k", np.int32(4), into=["a", np.str_("b")])',
        r"""s["it's \"odd\"\\\n"].parallel("it's").unroll('\\"').unroll("\ud800")""",
        's["y"].tile(**{"lambda": 2, "a b": 3, "\ufb01": 4, "__debug__": 5, "self": 6})',
        's["y"]' + '.split("a_long_name", 8)' * 9,
        's["a"]; s["b"].cache_read("w", at="i"); s["a"].cache_read("w", at="j").unroll("j")',
    ],
)
@pytest.mark.parametrize(
    "round_trip",
    [
        lambda s: built(str(s)),
        lambda s: vd.Schedule.from_json(s.to_json()),
        lambda s: vd.Schedule.from_json(json.dumps(json.loads(s.to_json()), sort_keys=True)),
        lambda s: pickle.loads(pickle.dumps(s)),
        copy.copy,
        copy.deepcopy,
    ],
    ids=["python", "json", "sorted json", "pickle", "copy", "deepcopy"],
)
def test_round_trips(source, round_trip):
    s = built(source)
    again = round_trip(s)
    assert again == s
    assert (str(again), again.to_json()) == (str(s), s.to_json())
    assert all(len(line) <= 100 for line in str(s).splitlines())
    again["new"].inline()
    assert again != s


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_version_1_is_read_however_an_editor_saved_it(tmp_path, encoding, newline):
    path = tmp_path / "schedule.json"
    path.write_text(VERSION_1, encoding, newline=newline)
    assert vd.Schedule.from_json(path.read_bytes()) == built(EVERY_DIRECTIVE)
    if encoding != "utf-16":
        assert vd.Schedule.from_json(path.read_text("utf-8")) == built(EVERY_DIRECTIVE)


@pytest.mark.parametrize(
    "first, second, equal",
    [
        ('s["a"].inline(); s["b"].inline()', 's["b"].inline(); s["a"].inline()', True),
        ('s["a"].inline()', '\n\ns["a"].inline()', True),
        ('s["a"]', "", False),
        ('s = vd.Schedule("cuda")', "", False),
        ('s["a"].unroll("i").unroll("j")', 's["a"].unroll("j").unroll("i")', False),
        ('s["a"].tile(i=2, j=2)', 's["a"].tile(j=2, i=2)', False),
        ('s["a"].unroll("i")', 's["a"].vectorize("i")', False),
        (
            's["a"].cache_read("w", "i"); s["b"].cache_read("w", "i")',
            's["b"].cache_read("w", "i"); s["a"].cache_read("w", "i")',
            False,
        ),
    ],
)
def test_schedules_compare_by_meaning(first, second, equal):
    assert (built(first) == built(second)) is equal


@pytest.mark.parametrize(
    "source, message",
    [
        ('vd.Schedule("gpu")', "cannot be for the target 'gpu'"),
        ("s[0]", "a stage is named by a string"),
        ('s["a"].parallel("")', "a loop of 'a' is named by a string"),
        ('s["a"].reorder(["i", "j"])', "a loop of 'a' is named by a string"),
        ('s["a"].split("i", 0)', "the factor for 'i' is a whole number"),
        ('s["a"].split("i", 2.0)', "not 2.0"),
        ('s["a"].vectorize("i", True)', "not True"),
        ('s["a"].unroll("i", 2**31)', "from 1 to 1073741824"),
        ('s["a"].split("i", 2, into="ab")', "a pair of names"),
        ('s["a"].tile()', "tile needs loops"),
        ('s["a"].stream(-1)', "`above` is a whole number from 0"),
        ('s["a"].prefetch("w", 0.5)', "`ahead` is a whole number"),
    ],
)
def test_a_bad_argument_is_refused_at_its_line(source, message):
    with pytest.raises(vd.ScheduleError, match=f"^<string>:1: .*{message}"):
        built(source)


@pytest.mark.parametrize(
    "text, message",
    [
        (None, "is text, not NoneType"),
        (VERSION_1[:-20], "not JSON"),
        (b"\xff\x00\x01", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "no version"),
        ('{"version": true}', "no version"),
        ('{"version": 4}', "format version 4.*Upgrade"),
        ('{"version": 1, "target": "cpu"}', "needs exactly the fields"),
        ('{"version": 1, "target": "tpu", "stages": []}', "target 'tpu'"),
        ('{"version": 1, "target": "cpu", "stages": {}}', "stages must be a list"),
        (with_directive({"directive": "__init__"}), "not one of the directives"),
        (with_directive({"directive": "parallel"}), "parallel needs exactly the fields"),
        (with_directive({"directive": "parallel", "loop": 3}), "named by a string"),
        (with_directive({"directive": "reorder", "loops": "ij"}), "loops must be a list"),
        (with_directive({"directive": "unroll", "loop": "i", "factor": -1}), "whole number"),
        (with_directive({"directive": "tile", "factors": [["i", 2], ["i", 3]]}), "each loop once"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_damaged_or_newer_json_is_refused(text, message):
    with pytest.raises(vd.FormatError, match=rf"^test_schedule.py:\d+: .*{message}"):
        vd.Schedule.from_json(text)
