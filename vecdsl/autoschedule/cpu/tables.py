"""Which functions of only some of a stage's variables are worth working out once."""

import math

from vecdsl.analysis.sites import loop_variables
from vecdsl.autoschedule.boxes import length
from vecdsl.autoschedule.model import Model
from vecdsl.lang.expr import Expr, accesses, walk
from vecdsl.schedule.tables import Table, contents
from vecdsl.target import Machine

# How often its elements must be read: if it stays in the second cache, and if not.
_LEAST_USES, _LEAST_FAR_USES = 8, 32
# Beside inner loops of so many iterations, one scalar function does not show.
_HIDING = 2048


def worth_a_table(tables: list[Table], model: Model[Machine]) -> list[Table]:
    chosen, taken = [], set[tuple[str, Expr]]()
    for table in [each for each in tables if each.stage in model.stages]:
        values = [each for each in contents(table, model.safe) if (table.stage, each) not in taken]
        if values and _pays(table, values, model):
            chosen.append(table)
            taken.update((table.stage, each) for each in walk(values))
    return chosen


def _pays(table: Table, values: list[Expr], model: Model[Machine]) -> bool:
    """What only the inner loops leave alone is moved out of those anyway."""
    stage = model.stages[table.stage]
    whole, loops = model.whole(stage), loop_variables(stage)
    outer = loops[: max(map(loops.index, table.variables))]
    uses = math.prod(length(whole[var]) for var in outer if var not in table.variables)
    if math.prod(length(whole[var]) for var in loops[len(outer) + 1 :]) >= _HIDING:
        return False
    count = math.prod(length(whole[var]) for var in table.variables)
    size = count * sum(each.dtype.itemsize for each in values)
    guessed = sum(not model.is_fixed(stage, var) for var in table.variables)
    if size <= model.target.l2_bytes and guessed <= 1:
        return uses >= _LEAST_USES
    # At any size, it then has no more elements than an array or a stage that it reads.
    is_bounded = any({*table.variables} <= {*each.args} for each in accesses(values))
    return is_bounded and uses >= _LEAST_FAR_USES
