"""A seeded slice of the fuzzer, and files as people save them."""

import json
from collections import Counter
from pathlib import Path

import pytest

import vecdsl as vd
from readers import campaign, names, trials
from readers.samples import SAMPLES
from vecdsl.jit import saving
from vecdsl.jit.envelope import Envelope
from vecdsl.jit.records import record

TESTS = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "trial, cases, survivors",
    [
        ("kernel", 80, ["ran", "emulated"]),
        ("schedule", 60, ["ran", "emulated"]),
        ("records", 200, ["loaded"]),
        ("program", 40, ["ran"]),
        ("layer", 60, ["ran"]),
    ],
)
def test_a_mutant_is_refused_or_sound(trial, cases, survivors):
    outcomes = Counter(campaign.outcome_of(trial, 0, number) for number in range(cases))
    assert not outcomes["FAULT"]
    assert outcomes["refused"] > cases / 2
    assert all(outcomes[each] for each in survivors), outcomes


def test_a_fault_is_told_from_a_refusal(monkeypatch):
    monkeypatch.setattr(record, "_is_list_of", lambda *_: True)
    assert "FAULT" in {campaign.outcome_of("records", 0, number) for number in range(200)}


def test_awkward_names():
    texts = ["*/ \0", "größe \ud800", "'\"\\\n", "int"]
    names.check(texts, ["int", "行"], ["threadIdx", "ﬁ", "void"], ["class", "ﬁ.strip"])


def test_any_text_is_a_name_in_a_schedules_python_and_json():
    s = vd.Schedule()
    for name in names.TEXTS:
        s[name].tile(**{name: 2}).split(name, 3, into=(name, name)).cache_read(name, at=name)
    assert trials.rebuilt(s) == vd.Schedule.from_json(s.to_json().encode()) == s


def test_a_time_that_no_float_holds_is_damage():
    data = json.loads((TESTS / "tuning/records_version_1.json").read_bytes())["records"]
    data[0]["speedup"] = 10**400
    sealed = Envelope("vecdsl tuning records", 1, "", "", "records").seal(data)
    with pytest.raises(vd.FormatError, match="a field of the wrong kind"):
        record.loads(sealed, "it")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_that_an_editor_has_saved_again(encoding):
    def saved_again(text):
        edited = json.dumps(json.loads(text), indent="\t", sort_keys=True, ensure_ascii=False)
        return f"{edited}\n\n".replace("\n", "\r\n").encode(encoding)

    for form, path in (
        (saving, "jit/kernel_version_2.vd"),
        (record, "tuning/records_version_1.json"),
    ):
        text = (TESTS / path).read_bytes()
        assert form.loads(saved_again(text), "it") == form.loads(text, "it")
    schedule = SAMPLES["dense"].schedule.copy()
    schedule["größe"].inline()
    assert vd.Schedule.from_json(saved_again(schedule.to_json())) == schedule
