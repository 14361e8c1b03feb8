"""The `vecdsl` command, called in this process."""

import re
import socket
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, dense_numpy, same
from tuning.subjects import (
    keep,
    lanes,
    lopsided,
    ordered_totals,
    path_of,
    record_for,
    used_a_record,
)
from vecdsl.cli import words
from vecdsl.cli.data import filled
from vecdsl.cli.main import main

TESTS = Path(__file__).parents[1]
DENSE = "kernels.py:dense float32[2,3] 3x4:float32 4:float32"
TOTALS = "tuning.subjects:ordered_totals 4x64:float32"

KERNELS = """
import vecdsl as vd
from example_kernels import dense, doubled, take

@vd.kernel
def scaled(x, by, bias=None, *, seconds=1, mode="plain"):
    assert (seconds, mode) == ((2, 3), "SAME")
    return x * by if bias is None else x * by + bias

@vd.kernel
def behind(table, at):
    return vd.func(at.shape, lambda i: table[at[i] - 1])

if __name__ == "__main__":
    raise SystemExit("it was run as a script")
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives what a command printed, to both streams."""

    def run(line, status=0):
        got, printed = main(line.split()), capsys.readouterr()
        assert got == status, printed
        return printed

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("kernels.py").write_text(KERNELS)
    return run


@pytest.mark.parametrize(
    "command", ["", "tune", "show", "bench", "export", "cache", "cache clear", "info"]
)
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert capsys.readouterr().out.startswith(f"usage: vecdsl {command}")


def test_the_installed_script_is_main():
    text = (TESTS.parent / "setup.cfg").read_text()
    entry = metadata.EntryPoint("vecdsl", re.search(r"^ +vecdsl = (\S+:\S+)", text, re.M)[1], "")
    assert entry.load() is main


@pytest.mark.parametrize(
    "word, value",
    [
        ("float32[96,200]", vd.Spec((96, 200), "float32")),
        ("bfloat16[96, None]", vd.Spec((96, None), "bfloat16")),
        ("96x0:uint8", vd.Spec((96, 0), "uint8")),
        ("Nonex3:bool", vd.Spec((None, 3), "bool")),
        ("float64[]", vd.Spec((), "float64")),
        ("-3", -3),
        ("3.0", 3.0),
        ("True", True),
        ("None", None),
    ],
)
def test_an_argument(word, value):
    assert (type(words.argument(word)), words.argument(word)) == (type(value), value)


def test_show(run):
    names = {"vd": vd}
    exec(run(f"show {DENSE}").out, names)
    assert "y" in names["s"]
    assert "for " in run(f"show {DENSE} --loops").out
    both = run(f"show {DENSE} --source --assembly").out
    assert both.index("define ") < both.index(".text")
    assert "__global__" in run(f"show {DENSE} --source --target cuda").out
    assert (
        's["d_w"]'
        in run("show kernels.py:dense Nonex3:float32 3x4:float32 4:float32 --gradient").out
    )


def test_show_and_bench_say_when_a_record_is_used(run):
    assert not run(f"show {TOTALS}").err
    assert "record" not in run(f"bench {TOTALS} --seconds 0.01").out
    record = keep(record_for(ordered_totals, lopsided(4)))
    assert run(f"show {TOTALS}") == (
        f"{record.schedule}\n",
        f"# From the tuning record of {record}\n",
    )
    _, tuned, plain = run(f"bench {TOTALS} --seconds 0.01").out.splitlines()
    assert re.fullmatch(r"[\d.]+ [um]?s a call \(.*\) with its tuning record", tuned)
    assert re.fullmatch(r".* without it: the record gives [\d.]+x", plain)


def test_bench_races_a_record_against_the_schedule_that_it_replaced(run, monkeypatch):
    def race(watches, rounds, seconds):
        used.extend(used_a_record(each._call()) for each in watches)
        return [[1, 1]] * len(watches)

    used = []
    monkeypatch.setattr("vecdsl.jit.timing.race", race)
    np.save("x.npy", lopsided(4))
    keep(record_for(ordered_totals, lopsided(4)))
    run(f"bench {TOTALS.split()[0]} x.npy")
    assert used == [True, False]


@pytest.mark.parametrize(
    "line, called",
    [
        (
            "kernels.py:scaled x.npy --seconds 0.01 -1e-3 seconds=2,3 mode=SAME",
            "scaled(x=int16[5, 2], by=-0.001, bias=None)",
        ),
        (
            "kernels.py:scaled bias=bfloat16[] by=2 x=0x3:bfloat16 seconds=(2,3) mode='SAME'",
            "scaled(x=bfloat16[0, 3], by=2, bias=bfloat16[])",
        ),
        ("vecdsl.ops:softmax 2x3:float32 axis=0", "softmax(logits=float32[2, 3])"),
        (
            "kernels.py:take 5:float32 99:uint8 --gradient",
            "d_take(table=float32[5], at=uint8[99], ",
        ),
    ],
)
def test_bench_takes_every_kind_of_argument(run, line, called):
    np.save("x.npy", np.asfortranarray(data(5, 2, dtype=">i2")))
    assert run(f"bench {line} --seconds 0.01").out.startswith(called)


def test_random_integers_are_in_range_and_spread_over_it():
    @vd.kernel
    def picked(table, rows, columns, pixels):
        return vd.func(rows.size, lambda i: table[rows[i], columns[i]]), pixels // 2

    specs = [((70, 9), "float16"), (1000, "int64"), (1000, "int8"), (1000, "uint8")]
    table, *integers = filled(picked, [vd.Spec(*each) for each in specs], {})
    assert [(each.min(), each.max()) for each in integers] == [(0, 69), (0, 8), (0, 255)]
    assert 0 <= table.min() < table.max() <= 1


def test_export(run):
    assert run(f"export {DENSE} -o layer.o --name layer --machine avx2").out == "layer.o\nlayer.h\n"
    assert Path("layer.o").read_bytes().startswith(b"\x7fELF")
    assert "layer_" in Path("layer.h").read_text()
    run(f"export {DENSE} -o layer.so")
    assert Path("layer.so").read_bytes().startswith(b"\x7fELF")
    run("export kernels.py:dense Nonex3:float32 3x4:float32 4:float32 -o layer.vd")
    arguments = data(7, 3), data(3, 4), data(4)
    same(vd.load("layer.vd")(*arguments), dense_numpy(*arguments))


def test_cache(run, tmp_path):
    folder, record = tmp_path / "cache", keep(record_for(ordered_totals, lopsided(4)))
    ordered_totals.on("cpu")(lopsided(3))
    (folder / "notes").write_text("the user's own")
    assert run("cache where").out == f"{folder}\n"
    assert "tuning records: 1," in run("cache size").out
    assert run("cache list").out == run("cache list totals").out == f"{record}\n"
    assert run("cache export all.json").out == "records written to all.json: 1\n"
    assert len(list(folder.iterdir())) == 3
    run("cache clear")
    assert {each.name for each in folder.iterdir()} == {"notes", "vecdsl-records"}
    assert "compiled code: 0.00 MiB" in run("cache").out
    assert vd.tuning.records() == [record]
    run("cache clear --records")
    assert [each.name for each in folder.iterdir()] == ["notes"]
    assert run("cache import all.json").out == "records read from all.json: 1\n"
    assert vd.tuning.records() == [record]


def test_records_that_cannot_be_stored_are_not_imported(run):
    Path("cache").write_text("a file in the way")
    printed = run(f"cache import {TESTS / 'tuning' / 'records_version_1.json'}", status=1)
    assert printed.err.endswith("Records not imported: 1.\n")


def test_a_damaged_record_is_a_warning_of_one_line(run):
    path = path_of(keep(record_for(ordered_totals, lopsided(4))))
    path.write_text("{")
    assert re.fullmatch(r"vecdsl: warning: cannot load .* not used.\n", run(f"show {TOTALS}").err)
    assert path.read_text() == "{"


def test_info_says_what_works_and_why_not(run, tmp_path, monkeypatch):
    for name in ("vecdsl", "distributed"):
        Path(f"{name}.py").write_text(f"raise ImportError('{name} is broken.\\n  Mend it.')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PATH", "")
    rows = dict(line.split(maxsplit=1) for line in run("info").out.splitlines())
    assert rows["cpu"].startswith("works: ")
    assert rows["nvrtc"].startswith("works: compiles for sm_")
    assert rows["cuda-emulator"].startswith("does not work: the CUDA emulator needs g++")
    assert rows["dask"] == "does not work: ImportError: distributed is broken. Mend it."
    monkeypatch.setenv("VECDSL_NUM_THREADS", "many")
    assert "does not work: VECDSL_NUM_THREADS is 'many'" in run("info", status=1).out


BAD_FILES = {
    "syntax.py": "def f(:",
    "raising.py": "\nimport absent_module",
    "script.py": "raise SystemExit(0)",
    "cut.npy": "\x93NUMPY",
    "empty.npy": "",
    "cut.json": '{"format": "vecdsl tuning records"',
}


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("", 2, "the following arguments are required: COMMAND. See `vecdsl --help`"),
        ("tunes", 2, "argument COMMAND: invalid choice: 'tunes'"),
        ("info now", 2, "unrecognized arguments: now"),
        (f"tune {DENSE} --second 3", 2, "unrecognized arguments: --second"),
        (f"tune {DENSE} --seconds -1", 2, "argument --seconds: '-1' is not a positive number"),
        (f"tune {DENSE} --workers 0", 2, "argument --workers: '0' is not a positive integer"),
        (f"tune {DENSE} --target gpu", 2, "argument --target: invalid choice: 'gpu'"),
        ("tune kernels.py", 2, "'kernels.py' does not name a kernel. Write FILE.py:KERNEL"),
        ("tune kernels.py:dense 96x200", 2, "cannot read the argument '96x200'. Write an array as"),
        ("tune kernels.py:dense float32[96,", 2, "cannot read the argument 'float32[96,'"),
        ("tune kernels.py:dense 96x:float32", 2, "'' in '96x:float32' is not a size"),
        ("tune kernels.py:dense float32[-1]", 2, "'-1' in 'float32[-1]' is not a size"),
        ("tune kernels.py:dense float33[1]", 2, "'float33' in 'float33[1]' is not a type"),
        ("tune kernels.py:dense 2x3:float32", 2, "cannot call dense(x, w, b): missing a required"),
        (f"tune {DENSE} n=1 n=2", 2, "'n' is given twice"),
        ("bench kernels.py:take None:float32 3:int8", 2, "a size of None has no data to run on"),
        (f"export {DENSE} -o dense.c", 2, "cannot tell what to write to dense.c"),
        (f"export {DENSE} -o dense.vd --name f", 2, "a saved kernel holds no code"),
        ("tune absent.py:dense", 1, "there is no file absent.py"),
        ("tune kernels:dense", 1, "there is no module 'kernels'. For a file, write kernels.py"),
        ("tune kernels.py:dence", 1, "kernels.py has no kernel 'dence'. Its kernels: dense, take,"),
        ("tune kernels.py:doubled", 1, "'doubled' in kernels.py is not a kernel"),
        ("tune syntax.py:f", 1, "SyntaxError: invalid syntax (syntax.py, line 1)"),
        ("tune raising.py:f", 1, "raising.py:2: ModuleNotFoundError: No module named 'absent_"),
        ("tune script.py:f", 1, "script.py exits while it is loaded"),
        ("tune kernels.py:dense absent.npy", 1, "absent.npy: No such file or directory"),
        ("tune kernels.py:dense cut.npy", 1, "cannot read cut.npy as an array"),
        ("tune kernels.py:dense empty.npy", 1, "cannot read empty.npy as an array"),
        (
            "tune kernels.py:dense 2x3:float32 5x4:float32 4:float32",
            1,
            "example_kernels.py:21: x's",
        ),
        ("tune kernels.py:behind 5:float32 3:int8", 1, "kernels.py:12: "),
        ("bench kernels.py:take 100000000x100000000:float32 3:int8", 1, "MemoryError: Unable to"),
        (f"export {DENSE} -o absent/dense.o", 1, "there is no directory 'absent'"),
        (f"export {DENSE} -o dense.o --target cuda", 1, "only code for a CPU can be exported"),
        ("cache import cut.json", 1, "cannot load 'cut.json': it is cut short"),
        ("cache import absent.json", 1, "absent.json: No such file or directory"),
        ("cache export cut.json dense", 1, "there is no tuning record for a kernel named 'dense'"),
    ],
)
def test_bad_input_gets_one_line_and_loses_no_record(run, line, status, message):
    record = keep(record_for(ordered_totals, lopsided(4), schedule=lanes(4, loop="k")))
    for name, text in BAD_FILES.items():
        Path(name).write_text(text, "latin-1")
    out, err = run(line, status)
    assert err.startswith(f"vecdsl: {message}"), err
    assert (out, err.count("\n")) == ("", 1)
    assert vd.tuning.records() == [record]


def test_the_traceback_can_be_asked_for(run):
    with pytest.raises(AssertionError) as caught:
        run("--traceback show kernels.py:scaled 3:int8 2")
    assert caught.traceback[-1].name == "scaled"


def test_a_cluster_that_cannot_be_reached(run):
    # A port that is bound, and on which nobody listens, refuses every connection.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        err = run(f"tune {DENSE} --dask {address} --connect-seconds 0.3", status=1).err
    assert re.fullmatch(f"vecdsl: cannot reach the Dask scheduler at '{address}': .*\n", err)
