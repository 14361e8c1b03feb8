"""Count how often each directive is drawn and accepted: refused schedules test little."""

from collections import Counter

from law.schedules import DIRECTIVES
from vecdsl.jit.targets import TARGETS


class Tally:
    """A directive counts once for each case that has it, and is accepted if the whole case is."""

    def __init__(self, target):
        self.rows = (*DIRECTIVES[TARGETS[target]], "automatic", "any")
        self.drawn, self.accepted, self.verdicts = Counter(), Counter(), Counter()

    def count(self, case, verdict):
        rows = {"any", *([directive.name for directive in case.directives] or ["automatic"])}
        self.drawn.update(rows)
        self.accepted.update(rows if verdict.kind == "accepted" else ())
        self.verdicts[verdict.kind] += 1

    def rate(self, row):
        return self.accepted[row] / max(self.drawn[row], 1)

    def __str__(self):
        lines = [f"{'directive':14}{'drawn':>7}{'accepted':>10}{'rate':>6}"]
        for row in self.rows:
            lines.append(f"{row:14}{self.drawn[row]:7}{self.accepted[row]:10}{self.rate(row):6.0%}")
        return "\n".join([*lines, ", ".join(f"{n} {k}" for k, n in self.verdicts.most_common())])
