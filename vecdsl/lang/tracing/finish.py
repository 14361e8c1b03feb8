"""Turn what a trace recorded into an `Algorithm`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from vecdsl.errors import DefinitionError, located
from vecdsl.lang.build import rebuild
from vecdsl.lang.embedding import shifted
from vecdsl.lang.expr import Expr, evaluate, read, state, var
from vecdsl.lang.ordering import producers_first
from vecdsl.lang.stages import (
    Algorithm,
    Axis,
    Constant,
    Func,
    Output,
    Parameter,
    Stage,
    Step,
    sources,
    transformed,
)
from vecdsl.lang.tracing import lifting
from vecdsl.lang.tracing.naming import distinct, stage_names
from vecdsl.lang.tracing.recorder import Recorder, serial_of, stem_of


def finish(
    name: str,
    parameters: tuple[Parameter, ...],
    recorder: Recorder,
    outputs: Sequence[Output],
    returns_tuple: bool,
) -> Algorithm:
    drafts = recorder.drafts
    stages, inputs = _reachable(recorder, parameters, outputs)
    owned = lifting.own_reductions(stages, drafts)
    lifting.guard_open_ended(stages, drafts)
    steps = lifting.enclosing_steps(stages, drafts)
    captured = lifting.captured_variables(stages, drafts, steps)
    for output in outputs:
        if escaped := captured[output.stage]:
            message = (
                f"the index {stem_of(escaped[0].attr)!r} is used outside the function that has it. "
                "Return what was computed from it instead."
            )
            raise DefinitionError(located(message, drafts[output.stage].line))

    taken: dict[str, int] = {}
    names = stage_names(drafts.values(), owned, taken)
    names |= {parameter.name: distinct(parameter.name, taken) for parameter in parameters}
    constants = [key for key in recorder.constants if key in inputs]
    names |= {key: distinct(f"constant{n}", taken) for n, key in enumerate(constants)}

    calls: dict[int, int] = {}

    def closed(key: str) -> Stage:
        outer = captured[key]
        step = tuple(
            Step(names[each], tuple(map(outer.index, lifting.step_variables(stages[each]))))
            for each in steps[key]
        )
        stage = stages[key]
        own = [Step(names[s.recurrence], shifted(s.axes, len(outer))) for s in stage.step]
        if isinstance(stage, Func) and stage.rule:
            call = calls.setdefault(stage.rule.call, len(calls))
            stage = replace(stage, rule=replace(stage.rule, call=call))
        return _close(replace(stage, step=(*step, *own)), drafts[key].states, names, captured)

    around = {key: [*steps[key], *[s.recurrence for s in stages[key].step]] for key in stages}

    return Algorithm(
        name,
        tuple(replace(parameter, name=names[parameter.name]) for parameter in parameters),
        tuple(Constant(names[key], recorder.constants[key]) for key in constants),
        tuple(closed(key) for key in _producers_first(stages, around)),
        tuple(Output(names[output.stage], output.component) for output in outputs),
        returns_tuple,
        tuple(dict.fromkeys(recorder.requirements)),
    )


def _reachable(
    recorder: Recorder, parameters: Sequence[Parameter], outputs: Sequence[Output]
) -> tuple[dict[str, Stage], set[str]]:
    """The stages that the outputs need, in trace order, and the other things that those read."""
    given = {parameter.name for parameter in parameters} | set(recorder.constants)
    found: dict[str, Stage] = {}
    inputs, pending = set(), [output.stage for output in outputs]
    while pending:
        key = pending.pop()
        draft = recorder.drafts.get(key)
        if key in given:
            inputs.add(key)
        elif draft is None or draft.stage is None:
            raise DefinitionError(
                located(
                    "a tensor was kept from a body whose tracing was abandoned, as a fold's is "
                    "until its type settles. Define it before that body."
                )
            )
        elif key not in found:
            found[key] = draft.stage
            pending.extend(sources(draft.stage))
    return {key: found[key] for key in recorder.drafts if key in found}, inputs


def _producers_first(stages: Mapping[str, Stage], steps: Mapping[str, list[str]]) -> list[str]:
    """Trace order, except that a stage waits for what it reads, bar the recurrences around it."""
    keys = sorted(stages, key=serial_of)
    position = {key: at for at, key in enumerate(keys)}
    reads = [
        (position[key], position[source])
        for key in keys
        for source in sources(stages[key])
        if source in position and source != key and source not in steps[key]
    ]
    order = producers_first(len(keys), reads)
    assert len(order) == len(stages)
    return [keys[at] for at in order]


def _close(
    stage: Stage,
    states: Sequence[Expr],
    names: Mapping[str, str],
    captured: Mapping[str, list[Expr]],
) -> Stage:
    """`stage` with an axis for each variable that it captured, and with its final names."""
    outer = captured[stage.name]
    own = [axis.var for axis in stage.axes]
    loops = [*own[: len(stage.indices)], *[each.var for each in stage.ranges]]
    taken: dict[str, int] = {}
    renamed = {each: state(n, each.dtype) for n, each in enumerate(states)}
    for each in (*loops, *outer, *own[len(stage.indices) :]):
        renamed[each] = var(distinct(stem_of(each.attr), taken), each.dtype)

    def rule(expr: Expr, args: tuple[Expr, ...]) -> Expr:
        if expr.op != "read":
            return rebuild(expr, args)
        source, component = expr.attr
        passed = [renamed[each] for each in captured.get(source, ())]
        return read(names[source], (*passed, *args), expr.dtype, component)

    axes = (*[Axis(each, None) for each in outer], *stage.axes)
    stage = replace(stage, name=names[stage.name], axes=axes)
    if (order := getattr(stage, "order", None)) is not None:
        stage = replace(stage, order=replace(order, over=shifted(order.over, len(outer))))
    return transformed(stage, lambda exprs: evaluate(exprs, rule, renamed))
