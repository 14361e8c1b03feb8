"""Each peer's latest time and form for each workload, kept so that a run can race only the best."""

import json
from collections.abc import Sequence
from pathlib import Path

from benchmarks.cpu.contenders import PEERS
from benchmarks.cpu.contest import Outcome

PATH = Path("build/bench/ranking.json")


def best(name: str, peers: Sequence[str], count: int | None) -> dict[str, str | None]:
    """The fastest `count` of `peers` with their forms, and any that has no time to rank it by."""
    known = _read().get(name, {}) if count else {}
    ranked = sorted(known.keys() & set(peers), key=lambda peer: known[peer]["seconds"])
    unranked = dict.fromkeys(peer for peer in peers if peer not in known)
    return {peer: known[peer]["form"] for peer in ranked[:count]} | unranked


def record(outcome: Outcome) -> None:
    known = _read()
    for peer in outcome.times.keys() & PEERS:
        entry = {"seconds": outcome.seconds(peer), "form": outcome.forms[peer]}
        known.setdefault(outcome.name, {})[peer] = entry
    PATH.parent.mkdir(parents=True, exist_ok=True)
    PATH.write_text(json.dumps(known, indent=1))


def _read() -> dict[str, dict[str, dict]]:
    try:
        return json.loads(PATH.read_text())
    except (FileNotFoundError, json.JSONDecodeError):
        return {}
