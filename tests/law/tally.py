"""Count how often each directive is drawn and accepted: refused schedules test little."""

from collections import Counter

from law.kinds import KINDS
from law.schedules import DIRECTIVES
from law.worker import FAILURES, UNJUDGED

_DIRECTIVES = tuple(dict.fromkeys(name for names in DIRECTIVES.values() for name in names))


class Tally:
    """A directive counts once for each trial that has it, and is accepted if the whole trial is.

    `streak` counts the accepted cases since the last failure, and `streak_trials` their trials.
    """

    def __init__(self):
        self.drawn, self.accepted, self.cases = Counter(), Counter(), Counter()
        self.verdicts, self.seconds = Counter(), Counter()
        self.unjudged = {kind: Counter() for kind in UNJUDGED}
        self.streak = self.streak_trials = 0

    def count(self, kind, trial, verdict):
        is_accepted = verdict.kind == "accepted"
        for row in {"all", kind, *trial.topics}:
            self.drawn[row] += 1
            self.accepted[row] += is_accepted
            if verdict.kind in UNJUDGED:
                self.unjudged[verdict.kind][row] += 1
            self.cases[row] += verdict.cases
            self.seconds[row] += verdict.seconds
        self.verdicts[verdict.kind] += 1
        self.streak += verdict.cases
        self.streak_trials += is_accepted
        if verdict.kind in FAILURES:
            self.streak = self.streak_trials = 0

    @property
    def failures(self):
        return sum(self.verdicts[kind] for kind in FAILURES)

    def rate(self, row):
        return self.accepted[row] / max(self.drawn[row], 1)

    def progress(self):
        verdicts = ", ".join(f"{count} {kind}" for kind, count in self.verdicts.most_common())
        streak = f"{self.streak} accepted cases in a row, from {self.streak_trials} trials"
        return f"{streak}. All trials: {verdicts or 'none'}"

    def __str__(self):
        others = sorted(self.drawn.keys() - {*_DIRECTIVES, *KINDS, "all"})
        heading = f"{'trials':20}{'drawn':>7}{'accepted':>10}{'rate':>6}{'cases':>8}{'CPU s':>8}"
        lines = [heading + "".join(f"{kind:>11}" for kind in UNJUDGED)]
        for rows in (_DIRECTIVES, KINDS, others, ["all"]):
            for row in rows:
                counts = f"{self.drawn[row]:7}{self.accepted[row]:10}{self.rate(row):6.0%}"
                rest = "".join(f"{each[row]:11}" for each in self.unjudged.values())
                lines.append(f"{row:20}{counts}{self.cases[row]:8}{self.seconds[row]:8.0f}{rest}")
            lines.append("")
        return "\n".join([*lines, self.progress()])
