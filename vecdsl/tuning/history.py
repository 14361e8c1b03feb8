"""What earlier searches of a case have tried, so that the next one goes on from there.

It is kept in the disk cache, since knobs mean something only to this version of the compiler.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from vecdsl.autoschedule.steering import Setting
from vecdsl.jit.records.record import Case
from vecdsl.runtime import cache
from vecdsl.tuning.job import Candidate

_MOST_KEPT = 2000


@dataclass
class History:
    """`scores` pairs what Optuna suggested with what came of it. `tried` has digests."""

    options: dict[str, Sequence[Setting]] = field(default_factory=dict)
    scores: list[tuple[Mapping[str, Setting], float]] = field(default_factory=list)
    tried: list[str] = field(default_factory=list)
    best: Candidate | None = None


def recalled(case: Case, space: str) -> History:
    data = cache.get(cache.key("history", case.key, space))
    if data is None:
        return History()
    fields = json.loads(data)
    return History(**fields | {"best": fields["best"] and Candidate(**fields["best"])})


def remember(case: Case, space: str, history: History) -> None:
    fields = asdict(history) | {"scores": history.scores[-_MOST_KEPT:]}
    cache.put(cache.key("history", case.key, space), json.dumps(fields).encode())
