"""Who uses a record, and how records are stored and shipped."""

import codecs
import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import vecdsl as vd
from tuning.subjects import (
    X,
    by_columns,
    keep,
    lanes,
    lopsided,
    ordered_totals,
    path_of,
    record_for,
    slow_waves,
    totals,
    used_a_record,
    waves,
)
from vecdsl.jit.envelope import Envelope
from vecdsl.jit.records import store
from vecdsl.tuning import export_records, import_records, records

FIXTURE = Path(__file__).with_name("records_version_1.json")


@pytest.fixture
def kernel():
    """One that has never been called."""
    return ordered_totals.on("cpu")


def test_calls_use_a_record_for_its_own_shapes_only(kernel):
    record = keep(record_for(kernel, lopsided(4)))
    for rows in (4, 5, 4, 6, 4, 7, 8, 4, 5):
        assert used_a_record(kernel(lopsided(rows))) == (rows == 4)
    assert used_a_record(kernel(lopsided(4), out=np.empty(4, np.float32)))
    assert kernel.lower(lopsided(4)).record == record
    assert kernel.lower(vd.Spec((4, 64), "float32")).schedule == record.schedule
    assert "with a tuning record" in repr(kernel.lower(lopsided(4)))


@pytest.mark.parametrize(
    "shapes", [[(4, 64)], [(4, 64), (5, 64), (6, 70)]], ids=["fixed", "varied"]
)
def test_a_warm_kernel_follows_the_records(kernel, shapes):
    assert not any(used_a_record(kernel(lopsided(*shape))) for shape in shapes)
    record = keep(record_for(kernel, lopsided(4)))
    for rows in (5, 4, 5, 4):
        assert used_a_record(kernel(lopsided(rows))) == (rows == 4)
    store.put(record.case, None, replacing=record)
    assert not used_a_record(kernel(lopsided(4)))


def test_other_cases_have_no_record(kernel, monkeypatch):
    x = lopsided(4)
    keep(record_for(kernel, x))
    others = [x.astype(np.float64), np.asfortranarray(x), vd.Spec((None, 64), "float32")]
    assert [kernel.lower(each).record for each in others] == [None] * 3
    assert totals.lower(x).record is None
    monkeypatch.setenv("VECDSL_NUM_THREADS", "77")
    assert kernel.lower(x).record is None


def test_a_record_outlives_an_edit_that_moves_the_kernel(kernel):
    @vd.kernel
    def totals(x):
        return vd.func(x.shape[0], lambda i: vd.sum(x.shape[1], lambda k: x[i, k]), name="out")

    record = keep(record_for(kernel, lopsided(4)))
    assert totals.with_schedule(by_columns(loops=("i", "k"))).lower(lopsided(4)).record == record


def test_compiled_saved_and_exported_kernels_use_it(kernel, tmp_path):
    x = lopsided(4)
    kernel.compile(x).export(tmp_path / "before.o")
    record, compiled = keep(record_for(kernel, x)), kernel.compile(x)
    compiled.save(tmp_path / "saved.vd")
    compiled.export(tmp_path / "after.o")
    assert compiled.record == record
    assert used_a_record(compiled(x))
    assert used_a_record(vd.load(tmp_path / "saved.vd")(x))
    assert (tmp_path / "before.o").read_bytes() != (tmp_path / "after.o").read_bytes()


@pytest.mark.parametrize("has_own_gradient", [False, True])
def test_the_tensorflow_op_uses_it(has_own_gradient):
    tf = pytest.importorskip("tensorflow")
    import vecdsl.tf as vtf

    kernel = vd.kernel(totals.__wrapped__).with_schedule(by_columns(loops=("i", "k")))
    if has_own_gradient:
        kernel.gradient(lambda x, cotangent: x)
    keep(record_for(kernel, lopsided(4)))
    op = vtf.op(kernel)
    graph = tf.function(op, input_signature=[tf.TensorSpec([None, None], tf.float32)])
    for call in (op, graph):
        for rows in (4, 5, 6, 4):
            assert used_a_record(call(tf.constant(lopsided(rows)))) == (rows == 4)


def test_the_tensorflow_gradient_uses_the_record_of_the_vjp():
    tf = pytest.importorskip("tensorflow")
    import vecdsl.tf as vtf

    @vd.kernel
    def spread(x):
        return vd.func((x.size, 64), lambda i, k: x[i], name="out")

    kernel = spread.with_schedule(vd.Schedule(), gradient=by_columns("d_x", ("i0", "k")))
    x, cotangent = tf.ones(4), lopsided(4)
    keep(record_for(vd.vjp(kernel), x.numpy(), cotangent, schedule=lanes(8, "d_x", "k")))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = vtf.op(kernel)(x)
    assert used_a_record(vd.vjp(kernel)(x.numpy(), cotangent))
    assert used_a_record(tape.gradient(y, x, tf.constant(cotangent)))


def test_the_setting_turns_records_off(kernel, monkeypatch):
    keep(record_for(kernel, lopsided(4)))
    monkeypatch.setenv("VECDSL_USE_RECORDS", "0")
    assert kernel.lower(lopsided(4)).record is None
    assert not used_a_record(kernel(lopsided(4)))


def test_a_setting_that_means_nothing(kernel, monkeypatch):
    monkeypatch.setenv("VECDSL_USE_RECORDS", "never")
    with pytest.raises(vd.TargetError, match="VECDSL_USE_RECORDS is 'never'"):
        kernel(lopsided(4))


def test_a_record_whose_schedule_is_refused_is_passed_over(kernel):
    keep(record_for(kernel, lopsided(4), schedule=lanes(8, "absent")))
    with pytest.warns(RuntimeWarning, match="no longer fits"):
        assert not used_a_record(kernel(lopsided(4)))


def test_the_best_of_several_writers_wins(kernel, fresh_process):
    source = """
        import os
        from tuning.subjects import *
        shared = [record_for(ordered_totals, lopsided(n)) for n in range(1, 21)]
        for writer in range(1, 5):
            if not os.fork():
                for each in shared:
                    keep(Record(each.kernel, each.case, each.schedule, 1.0 + writer, 1e-3))
                os._exit(0)
        assert not any(os.wait()[1] for _ in range(4))
    """
    fresh_process(source)
    assert [each.speedup for each in records()] == [5] * 20
    record = record_for(kernel, lopsided(1))
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(keep, [replace(record, speedup=n) for n in (9, 12, 3, 7, 8, 11)]))
    assert store.latest(record.case).speedup == 12


def _resealed(change):
    def damage(data):
        (record,) = json.loads(data)["records"]
        return Envelope("vecdsl tuning records", 1, "", "", "records").seal([record | change])

    return damage


DAMAGE = {
    "empty": (lambda data: b"", "cut short"),
    "cut": (lambda data: data[:-40], "cut short"),
    "binary": (lambda data: b"\xff\x00\x80" * 9, "cut short, damaged"),
    "edited": (lambda data: data.replace(b'"speedup":2', b'"speedup":3'), "checksum"),
    "newer": (lambda data: data.replace(b'"version":1', b'"version":2', 1), "Upgrade vecdsl"),
    "other": (lambda data: b"[1]", "not a file of tuning records"),
    "path": (_resealed({"algorithm": "../elsewhere"}), "wrong kind"),
    "speedup": (_resealed({"speedup": "fast"}), "wrong kind"),
    "schedule": (_resealed({"schedule": 3}), "schedule"),
    "field": (_resealed({"extra": 3}), "exactly the fields"),
}


@pytest.mark.parametrize("damage, cause", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_not_used_and_not_lost(kernel, damage, cause, tmp_path):
    record, sound = (keep(record_for(kernel, lopsided(n))) for n in (4, 5))
    path = path_of(record)
    path.write_bytes(spoilt := damage(path.read_bytes()))
    with pytest.warns(RuntimeWarning, match=f"{path.name}.*{cause}.*is not used"):
        assert (kernel.lower(lopsided(4)).record, records()) == (None, [sound])
    with pytest.raises(vd.FormatError, match=cause) as caught:
        import_records(path)
    assert "\n" not in str(caught.value)
    keep(record)
    assert len(records()) == 2
    assert [each.read_bytes() for each in path.parent.glob("*.unreadable")] == [spoilt]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent=2).replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode() + b"\n\n",
    ],
    ids=["bom", "utf-16", "indented with crlf", "sorted"],
)
def test_a_file_that_an_editor_has_saved(saved, tmp_path):
    (tmp_path / "records.json").write_bytes(saved(FIXTURE.read_text()))
    assert import_records(tmp_path / "records.json") == 1
    assert [each.speedup for each in records()] == [2.5]


def test_version_1(kernel):
    assert import_records(FIXTURE) == 1
    (record,) = records("totals")
    expected = record_for(kernel, lopsided(4), speedup=2.5, machine="a machine")
    assert record == replace(expected, kernel="totals(x=float32[4, 64])")
    assert kernel.lower(lopsided(4)).record is None


def test_records_are_shipped(kernel, tmp_path):
    first = keep(record_for(kernel, lopsided(4)))
    second = keep(record_for(slow_waves, X, schedule=lanes(8)))
    assert (records(waves), records("totals"), records("absent")) == ([second], [first], [])
    assert export_records(tmp_path / "all.json") == 2
    assert export_records(tmp_path / "one.json", records(totals)) == 1
    shutil.rmtree(store.directory())
    assert import_records(tmp_path / "one.json") == 1
    assert used_a_record(kernel(lopsided(4)))
    better = keep(replace(first, speedup=3))
    assert import_records(tmp_path / "all.json") == 2
    assert records() == [better, second]


def test_where_there_can_be_no_folder_a_record_lasts_as_long_as_the_process(kernel, tmp_path):
    (tmp_path / "cache").write_text("a file in the way")
    with pytest.warns(RuntimeWarning, match="only this process has the record"):
        record = keep(record_for(kernel, lopsided(4)))
    keep(replace(record, speedup=1.5))
    assert records() == [record]
    assert used_a_record(kernel(lopsided(4)))


def test_a_read_only_folder_keeps_its_better_record(kernel, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    record = keep(record_for(kernel, lopsided(4)))
    # Permissions would not stop root.
    monkeypatch.setattr(Path, "mkdir", refuse)
    keep(replace(record, speedup=1.5))
    assert records() == [record]
    with pytest.warns(RuntimeWarning, match="Read-only file system"):
        better = keep(replace(record, speedup=3))
    assert kernel.lower(lopsided(4)).record == better
