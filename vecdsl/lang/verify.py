"""Check that an algorithm keeps every promise that `expr` and `stages` make.

The compiler trusts those promises, so an algorithm that did not come from the tracer passes here
first. Indices need no check: whether they are in range is decided at each call.
"""

from collections.abc import Collection, Hashable, Iterable, Sequence

from vecdsl.errors import FormatError
from vecdsl.lang.dtypes import BOOL, FLOAT64, INT64, DType, convert, is_float, is_half
from vecdsl.lang.expr import COMPARISONS, OPERATIONS, Expr, walk
from vecdsl.lang.stages import (
    Accumulator,
    Algorithm,
    ArrayParameter,
    Fold,
    Func,
    Parameter,
    Reduce,
    Rule,
    ScalarParameter,
    Scatter,
    Stage,
    expressions,
    recurrences_around,
)

MOST_AXES = 32
"""The most axes that a parameter, a constant or an output may have."""

MOST_VARIABLES = 256
"""The most axes and loops that one stage may have."""


def verify(algorithm: Algorithm) -> None:
    """Raise `FormatError` unless `algorithm` is well formed."""
    for each in algorithm.gradients:
        _need(not each.gradients, "a gradient has a table of gradients")
    for each in (algorithm, *algorithm.gradients):
        _verify(each, algorithm.gradients)


def _verify(algorithm: Algorithm, gradients: Sequence[Algorithm]) -> None:
    sources = _Sources(algorithm)
    for e in walk(expressions(algorithm)):
        problem = _node_problem(e, sources)
        _need(problem is None, f"a {e.op!r:.40} node {problem}")
    for requirement in algorithm.requirements:
        condition = requirement.condition
        _need(condition.dtype == BOOL, "a requirement is not a bool")
        _need(not condition.reads and not condition.variables, "a requirement is not on sizes")
    for stage in algorithm.stages:
        _check_outline(stage, sources)
    for stage in algorithm.stages:
        _StageCheck(stage, sources).run()
        if isinstance(stage, Func) and stage.rule:
            _need(_fits(stage, stage.rule, gradients), f"'{stage.name}' does not fit its gradient")
    _check_outputs(algorithm)


def _need(holds: object, problem: str) -> None:
    if not holds:
        raise FormatError(f"damaged algorithm: {problem}")


def _distinct(items: Sequence[Hashable]) -> bool:
    return len(set(items)) == len(items)


class _Sources:
    """What an expression may use: scalars, and by name each tensor's index and element types."""

    def __init__(self, algorithm: Algorithm) -> None:
        names = [each.name for each in algorithm.parameters]
        names += [each.name for each in algorithm.constants]
        names += [each.name for each in algorithm.stages]
        _need(_distinct(names), "two parameters, constants or stages have the same name")
        _need(all(names), "a parameter, constant or stage has no name")

        self.stages = algorithm.by_name
        self.positions = {stage.name: at for at, stage in enumerate(algorithm.stages)}
        self.tensors: dict[str, tuple[tuple[DType, ...], tuple[DType, ...]]] = {}
        scalars = []
        for parameter in algorithm.parameters:
            if isinstance(parameter, ArrayParameter):
                shape = parameter.shape
                _need(
                    len(shape) <= MOST_AXES and all(map(_is_length, shape)),
                    f"'{parameter.name}' has a bad shape",
                )
                scalars += [extent for extent in shape if extent.op == "size"]
                self.tensors[parameter.name] = (INT64,) * len(shape), (parameter.dtype,)
            elif isinstance(parameter, ScalarParameter):
                value = parameter.value
                _need(value.op in ("size", "scalar"), f"'{parameter.name}' is not a scalar")
                scalars.append(value)
        _need(_distinct([e.attr for e in scalars]), "two sizes or scalars have the same name")
        # The compiler's own sizes are `stage.value` and `extent(stage, axis)`.
        reserved = [e.attr for e in scalars if e.attr.endswith((".value", ")"))]
        _need(not reserved, f"a size has a name that is reserved: {reserved!r:.60}")
        self.scalars = set(scalars)
        for constant in algorithm.constants:
            self.tensors[constant.name] = (INT64,) * constant.data.ndim, (constant.data.dtype,)
        for stage in algorithm.stages:
            self.tensors[stage.name] = tuple(axis.var.dtype for axis in stage.axes), stage.dtypes


def _is_length(e: Expr) -> bool:
    return e.dtype == INT64 and (e.op == "size" or (e.op == "const" and e.attr >= 0))


def _node_problem(e: Expr, sources: _Sources) -> str | None:
    types = tuple(arg.dtype for arg in e.args)
    match e.op:
        case "const":
            typed = e.attr != e.attr or convert(e.attr, e.dtype) == e.attr
        case "var" | "state":
            typed = True
        case "size" | "scalar":
            if e not in sources.scalars:
                return "belongs to no parameter"
            typed = e.dtype in ((INT64,) if e.op == "size" else (BOOL, FLOAT64))
        case "read":
            name, component = e.attr
            indices, elements = sources.tensors.get(name, ((), ()))
            if not 0 <= component < len(elements):
                return f"uses component {component} of '{name}', which does not exist"
            typed = types == indices and e.dtype == elements[component]
        case "select":
            typed = types == (BOOL, e.dtype, e.dtype)
        case "attempt":
            typed = types == (BOOL,) == (e.dtype,)
        case "cast":
            typed = len(types) == 1
        case "bitcast":
            same_size = len(types) == 1 and types[0].itemsize == e.dtype.itemsize
            typed = same_size and BOOL not in (e.dtype, *types)
        case "stop" | "gate":
            typed = is_float(e.dtype) and types[-1:] == (e.dtype,)
            typed &= len(types) == 1 + (e.op == "gate") and is_float(types[0])
        case "measure":
            typed = types == (INT64,) == (e.dtype,) and e.args[0].op == "read"
            typed = typed and not e.args[0].args and e.args[0].attr[0] in sources.stages
        case op if op in OPERATIONS:
            typed = _operation_is_typed(op, types, e.dtype)
        case _:
            return "is not part of the language"
    return None if typed else "has the wrong operands or type"


def _operation_is_typed(op: str, operands: tuple[DType, ...], result: DType) -> bool:
    arity, kinds = OPERATIONS[op]
    if len(operands) != arity or operands[0] != operands[-1] or is_half(operands[0]):
        return False
    kind = "f" if is_float(operands[0]) else "b" if operands[0] == BOOL else "i"
    return kind in kinds and result == (BOOL if op in COMPARISONS else operands[0])


def _check_outline(stage: Stage, sources: _Sources) -> None:
    """What the checks of a stage's readers rely on: its variables, order and steps."""
    name = f"'{stage.name}'"
    _need(stage.dtypes, f"{name} has no values")
    variables = [axis.var for axis in stage.axes] + [each.var for each in stage.ranges]
    _need(len(variables) <= MOST_VARIABLES, f"{name} has more than {MOST_VARIABLES} variables")
    _need(all(v.op == "var" and v.attr for v in variables), f"{name} binds a non-variable")
    _need(_distinct([v.attr for v in variables]), f"{name} binds a name twice")

    def are_axes(numbers: tuple[int, ...]) -> bool:
        rank = len(stage.axes)
        whole = all(0 <= n < rank and stage.axes[n].var.dtype == INT64 for n in numbers)
        return bool(numbers) and whole and _distinct(numbers)

    if isinstance(stage, Func) and stage.order:
        over = stage.order.over
        bounded = are_axes(over) and all(stage.axes[n].extent for n in over)
        _need(bounded, f"{name} advances along what is not an axis with an extent")
    _need(_distinct([step.recurrence for step in stage.step]), f"{name} repeats a step")
    for step in stage.step:
        owner = sources.stages.get(step.recurrence)
        order = owner.order if isinstance(owner, Func) else None
        later = order and sources.positions[step.recurrence] > sources.positions[stage.name]
        _need(later, f"{name} is a step of '{step.recurrence}', which is not a later recurrence")
        carries = order and are_axes(step.axes) and len(step.axes) == len(order.over)
        _need(carries, f"{name} does not carry the point of '{step.recurrence}'")


class _StageCheck:
    """The types and scopes of one stage's expressions, and what they read."""

    def __init__(self, stage: Stage, sources: _Sources) -> None:
        self.stage, self.sources = stage, sources
        self.axes = [axis.var for axis in stage.axes]
        self.loops = [each.var for each in stage.ranges]
        self.steps = recurrences_around(stage)

    def need(self, holds: object, problem: str) -> None:
        _need(holds, f"'{self.stage.name}' {problem}")

    def run(self) -> None:
        stage = self.stage
        for number, axis in enumerate(stage.axes):
            if axis.extent:
                parts = walk([axis.extent], lambda e: e.op != "measure")
                is_data = any(e.op in ("read", "state") for e in parts)
                self.need(not is_data, "has an extent that depends on data")
                self.typed("an axis with an extent", INT64, axis.var, axis.extent)
                self.scoped([axis.extent], self.axes[:number])
        for each in stage.ranges:
            self.typed("a range", INT64, each.var, each.start, each.stop)
        if isinstance(stage, Scatter):
            self.scatter(stage)
        else:
            states = self.reduction(stage.reduction) if stage.reduction else []
            self.scoped(stage.values, self.axes, states)
            self.scoped(expressions(stage.rule), self.axes)

    def reduction(self, reduction: Reduce | Fold) -> list[DType]:
        """Gives the types of the state."""
        self.typed("a guard", BOOL, reduction.guard)
        self.scoped([reduction.guard, *self.bounds()], self.axes)
        if isinstance(reduction, Fold):
            states = [e.dtype for e in reduction.init]
            self.need(states == [e.dtype for e in reduction.step], "changes the type of its state")
            self.typed("an until", BOOL, reduction.until)
            self.scoped(reduction.init, self.axes)
            self.scoped([reduction.until], self.axes, states)
            self.scoped(reduction.step, self.axes + self.loops, states)
        else:
            self.need(all(map(_accumulates, reduction.accumulators)), "has a bad accumulator")
            terms = [term for each in reduction.accumulators for term in each.terms]
            self.scoped(terms, self.axes + self.loops)
            states = [term.dtype for term in terms]
        self.need(states, "has a reduction with no state")
        return states

    def scatter(self, stage: Scatter) -> None:
        rank = len(stage.writes[0].index)
        ranks_agree = all(len(write.index) == rank for write in stage.writes)
        self.need(rank <= len(stage.axes) and ranks_agree, "writes with the wrong rank")
        captured, own = self.axes[: len(stage.indices)], stage.axes[len(stage.indices) :]
        self.need(all(axis.extent for axis in own), "writes along an axis with no extent")
        self.scoped([*expressions(tuple(axis.extent for axis in own)), *self.bounds()], captured)
        for write in stage.writes:
            known = write.combiner in ("add", "max", "min", "set")
            self.need(known, f"cannot combine writes with {write.combiner}")
            self.typed("an index", INT64, *write.index)
            self.typed("a condition", BOOL, write.condition)
            self.typed("a fill", write.value.dtype, write.fill)
            self.scoped([write.fill], captured)
            self.scoped([*write.index, write.value, write.condition], captured + self.loops)

    def bounds(self) -> list[Expr]:
        return [e for each in self.stage.ranges for e in (each.start, each.stop)]

    def typed(self, what: str, dtype: DType, *values: Expr) -> None:
        self.need(all(e.dtype == dtype for e in values), f"has {what} that is not {dtype}")

    def scoped(
        self, roots: Iterable[Expr], bound: Collection[Expr], states: Sequence[DType] = ()
    ) -> None:
        roots = list(roots)
        for root in roots:
            self.need(root.variables.issubset(bound), "uses a variable where it is not bound")
        for e in walk(roots, lambda e: e.reads):
            if e.op == "state":
                exists = 0 <= e.attr < len(states) and states[e.attr] == e.dtype
                self.need(exists, f"has no state {e.attr} of type {e.dtype} where it uses one")
            elif e.op == "read" and e.attr[0] in self.sources.stages:
                self.read(self.sources.stages[e.attr[0]], e.args)

    def read(self, source: Stage, index: tuple[Expr, ...]) -> None:
        earlier = self.sources.positions[source.name] < self.sources.positions[self.stage.name]
        self.need(earlier or source.name in self.steps, f"reads '{source.name}' before it exists")
        # A body read at any other point could reach an element that the recurrence has not made.
        for step in source.step:
            current = tuple(index[n] for n in step.axes) == self.steps.get(step.recurrence)
            self.need(current, f"reads '{source.name}' outside its step of '{step.recurrence}'")


def _fits(stage: Func, rule: Rule, gradients: Sequence[Algorithm]) -> bool:
    """Whether a rule's inputs and result are what its gradient takes and gives."""
    if not 0 <= rule.gradient < len(gradients) or stage.reduction or stage.order:
        return False
    gradient, count = gradients[rule.gradient], len(rule.inputs)
    if not 0 <= rule.result < len(gradient.parameters) - count or len(stage.values) != 1:
        return False
    cotangents = [_kind(each) for each in gradient.parameters[count:]]
    if not all(isinstance(each, ArrayParameter) for each in gradient.parameters[count:]):
        return False
    if [each and is_float(each[0]) and (each[1],) for each in cotangents] != [
        (len(each),) for each in rule.shapes
    ]:
        return False
    own = rule.shapes[rule.result]
    extents = [None] * (len(stage.axes) - len(own)) + [*own]
    if (
        cotangents[rule.result] != (stage.dtypes[0], len(own))
        or [a.extent for a in stage.axes] != extents
    ):
        return False
    given = [each and (each.first.dtype, len(each.shape)) for each in rule.inputs]
    tensors = [each for each in rule.inputs if each and each.shape]
    results = [gradient.by_name.get(output.stage) for output in gradient.outputs]
    return (
        given == [_kind(each) for each in gradient.parameters[:count]]
        and all(t.first.op == "read" and len(t.first.args) >= len(t.shape) for t in tensors)
        and all(
            e.dtype == INT64 and not e.reads
            for e in expressions((*[t.shape for t in tensors], rule.shapes))
        )
        and [each and len(each.axes) for each in results]
        == [k[1] for k in given if k and is_float(k[0])]
    )


def _kind(parameter: Parameter) -> tuple[DType, int] | None:
    if isinstance(parameter, ArrayParameter):
        return parameter.dtype, len(parameter.shape)
    return (parameter.value.dtype, 0) if isinstance(parameter, ScalarParameter) else None


def _accumulates(accumulator: Accumulator) -> bool:
    types = [term.dtype for term in accumulator.terms]
    match accumulator.combiner:
        case "add" | "mul":
            return len(types) == 1 and types[0] != BOOL
        case "max" | "min":
            return len(types) == 1
        case "argmax" | "argmin":
            return len(types) == 2 and types[1] == INT64
    return False


def _check_outputs(algorithm: Algorithm) -> None:
    outputs = algorithm.outputs
    _need(len(outputs) == 1 or (outputs and algorithm.returns_tuple), "wrong number of outputs")
    _need(_distinct(outputs), "two outputs are the same")
    for output in outputs:
        stage = algorithm.by_name.get(output.stage)
        if stage is None or not 0 <= output.component < len(stage.dtypes):
            raise FormatError(f"damaged algorithm: the output '{output.stage}' does not exist")
        extents = [axis.extent for axis in stage.axes]
        shaped = all(each and not each.variables and not each.reads for each in extents)
        whole = shaped and not stage.step and len(stage.axes) <= MOST_AXES
        _need(whole, f"the output '{output.stage}' has no shape of its own")
