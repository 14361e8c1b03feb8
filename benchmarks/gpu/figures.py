"""What the times amount to: a table for each case, a summary, and the goals met or missed."""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.gpu.card import Card
from benchmarks.gpu.cases import CASES, COMPILED, EAGER, OURS, PEERS
from benchmarks.gpu.contest import Outcome
from benchmarks.report import print_table, quartiles, ratios
from benchmarks.workload import Scale

AT_COPY_SPEED = ("chain", "gelu", "softmax", "layer-norm", "lstm", "lstm-vjp")
SHARE_OF_COPY, SHARE_OF_CUBLAS, LAUNCH_MICROSECONDS = 85, 80, 15
# The least speed that counts as level with a peer's.
LEVEL = 0.95
_NONE = "-"


def print_case(outcome: Outcome, card: Card, scale: Scale) -> None:
    workload, rows = CASES[outcome.case], []
    for name, times in outcome.times.items():
        flops = workload.work(scale).flops / _seconds(outcome, name)
        rows.append(
            [
                name,
                quartiles([each.total for each in times], 1e6),
                quartiles([each.host for each in times], 1e6),
                _shown(_share_of_copy(outcome, name, card, scale), 0),
                _shown(flops / 1e12, 2),
                _shown(_speed(outcome, name), 2) if name in PEERS else "",
            ]
        )
    header = ["", "us", "host us", "% of copy", "TFLOP/s", "vecdsl's speed over it"]
    print_table(f"{outcome.case}, {workload.size(scale)} [{card.name}]", header, rows)
    for name, cause in outcome.failures.items():
        print(f"  {name} FAILED: {cause.splitlines()[0][:300]}", flush=True)


def print_summary(outcomes: Sequence[Outcome], card: Card, scale: Scale) -> None:
    rows = []
    for outcome in outcomes:
        own = ["FAILED", _NONE]
        if OURS in outcome.times:
            share = _share_of_copy(outcome, OURS, card, scale)
            own = [_shown(1e6 * _seconds(outcome, OURS), 1), _shown(share, 0)]
        speeds = [
            "FAILED" if peer in outcome.failures else _shown(_speed(outcome, peer), 2)
            for peer in PEERS
        ]
        rows.append([outcome.case, *own, *speeds])
    title = f"vecdsl, where a copy moves {card.bandwidth / 1e9:.0f} GB/s [{card.name}]"
    print_table(title, ["", "us", "% of copy", *[f"speed over {peer}" for peer in PEERS]], rows)
    if card.is_real:
        goals = [row for outcome in outcomes for row in _goals(outcome, card, scale)]
        print_table(f"Goals for an H100 [{card.name}]", ["", "", "figure", "goal", ""], goals)


def _goals(outcome: Outcome, card: Card, scale: Scale) -> Iterator[list[str]]:
    def row(what: str, figure: float | None, goal: float, is_most: bool = False) -> list[str]:
        verdict = "not measured"
        if figure is not None:
            verdict = "met" if (figure < goal if is_most else figure >= goal) else "MISSED"
        return [
            outcome.case,
            what,
            _shown(figure, 2),
            f"{'<' if is_most else '>='} {goal}",
            verdict,
        ]

    times = outcome.times.get(OURS)
    if outcome.case in AT_COPY_SPEED:
        share = _share_of_copy(outcome, OURS, card, scale) if times else None
        yield row("% of copy", share, SHARE_OF_COPY)
        yield row(f"speed over {COMPILED}", _speed(outcome, COMPILED), LEVEL)
    elif outcome.case == "matmul":
        speed = _speed(outcome, EAGER)
        yield row("% of cuBLAS", speed and 100 * speed, SHARE_OF_CUBLAS)
    elif outcome.case == "launch":
        host = 1e6 * statistics.median(each.host for each in times) if times else None
        yield row("host us", host, LAUNCH_MICROSECONDS, is_most=True)


def _seconds(outcome: Outcome, name: str) -> float:
    return statistics.median(each.total for each in outcome.times[name])


def _share_of_copy(outcome: Outcome, name: str, card: Card, scale: Scale) -> float:
    """The least bytes that the case must move, over what a copy moves in its time, in percent."""
    return 100 * CASES[outcome.case].work(scale).bytes / (card.bandwidth * _seconds(outcome, name))


def _speed(outcome: Outcome, peer: str) -> float | None:
    if not {OURS, peer} <= outcome.times.keys():
        return None
    theirs, own = ([each.total for each in outcome.times[name]] for name in (peer, OURS))
    return statistics.median(ratios(theirs, own))


def _shown(figure: float | None, digits: int) -> str:
    return _NONE if figure is None else f"{figure:.{digits}f}"
