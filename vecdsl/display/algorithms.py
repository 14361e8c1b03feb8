"""A kernel as its signature, its stage graph and its equations."""

import inspect
from collections.abc import Mapping

from vecdsl.display.equations import Equation, equations_of, short_sizes
from vecdsl.display.graph import stage_graph
from vecdsl.display.markup import Display, note, shortened, tag
from vecdsl.display.typesetting import typeset
from vecdsl.jit.definition import Definition
from vecdsl.jit.executable import slot_of
from vecdsl.lang.expr import Expr, evaluate, node, var
from vecdsl.lang.notation import text
from vecdsl.lang.stages import Algorithm, ArrayParameter, Parameter, sources
from vecdsl.lower.printing import label

_MOST_STAGES = 40
_REDUCTIONS = {"add": "sum", "mul": "prod"}


def kernel_display(definition: Definition) -> Display:
    """Of the latest trace, if there has been one."""
    if definition.latest is not None:
        return algorithm_display(definition.latest)
    signature = inspect.signature(definition.function)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    heading = shortened(f"kernel {definition.name}{inspect.Signature(plain)}", 400)
    hint = "It has not been traced. Call it, or pass arguments to its .equations(), to see more."
    return Display(f"{heading}\n{hint}", tag("pre", heading), note(hint))


def algorithm_display(algorithm: Algorithm) -> Display:
    shown = algorithm.stages[:_MOST_STAGES]
    sizes = short_sizes(algorithm, shown)
    results = list(dict.fromkeys(output.stage for output in algorithm.outputs))
    parameters = ", ".join(_declared(each, sizes) for each in algorithm.parameters)
    heading = shortened(f"kernel {algorithm.name}({parameters}) -> {', '.join(results)}", 400)
    names = {stage.name for stage in algorithm.stages[_MOST_STAGES:]}
    reads = {stage.name: [n for n in sources(stage) if n not in names] for stage in shown}
    lines = [heading]
    body = [tag("pre", heading, kind="prose")]
    body.append(tag("div", stage_graph(reads, results), kind="wide"))
    for stage in shown:
        equations = equations_of(stage, algorithm, sizes)
        lines += [f"{'    ' if at else '  '}{_spelled(each)}" for at, each in enumerate(equations)]
        body.append(tag("div", *map(typeset, equations), kind="stage wide"))
    if names:
        lines.append(f"... and {len(names):,} more stages")
        body.append(note(lines[-1]))
    return Display("\n".join(lines), *body)


def _declared(parameter: Parameter, sizes: Mapping[Expr, Expr]) -> str:
    if isinstance(parameter, ArrayParameter):
        shape = ", ".join(text(sizes.get(each, each)) for each in parameter.shape)
        return f"{parameter.name}: {parameter.dtype}[{shape}]"
    return f"{parameter.name}: {getattr(slot_of(parameter), '__name__', None)}"


def _spelled(equation: Equation) -> str:
    parts = [_text(equation.left), "<-" if equation.updates else "=", _text(equation.right)]
    if ranges := [_range(each.var, each.start, each.stop) for each in equation.ranges]:
        parts.append(f" for {', '.join(ranges)}")
    if equation.clause:
        parts += [equation.clause[0], _text(equation.clause[1])]
    return " ".join([*parts, f" # {label(equation.remark)}"] if equation.remark else parts)


def _range(variable: Expr, start: Expr, stop: Expr) -> str:
    return f"{_text(variable)} in {_text(start)}..{_text(stop)}"


def _text(expr: Expr) -> str:
    def rule(e: Expr, args: tuple[Expr, ...]) -> Expr:
        if e.op != "over":
            return node(e.op, args, e.dtype, e.attr)
        ranges = ", ".join(_range(*args[at : at + 3]) for at in range(1, len(args), 3))
        return var(f"{_REDUCTIONS.get(e.attr, e.attr)}({text(args[0], label)} for {ranges})")

    return text(evaluate([expr], rule)[0], label, longest=2000)
