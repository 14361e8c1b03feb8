"""Read an algorithm from JSON data, which may be damaged or from a later release."""

import base64
import math
import re
import struct
from collections.abc import Iterable
from typing import TypeVar, cast

import numpy as np

from vecdsl.errors import FormatError
from vecdsl.lang.dtypes import BOOL, BY_NAME, DType, Number, is_float
from vecdsl.lang.expr import Expr, node
from vecdsl.lang.serialize.writing import VERSION
from vecdsl.lang.stages import (
    Accumulator,
    Algorithm,
    ArrayParameter,
    Axis,
    Combiner,
    Constant,
    Fold,
    Func,
    Input,
    NoneParameter,
    Order,
    Output,
    Parameter,
    Range,
    Reduce,
    Requirement,
    Rule,
    ScalarParameter,
    Scatter,
    Stage,
    Step,
    Write,
)
from vecdsl.lang.verify import MOST_AXES, MOST_VARIABLES, verify

T = TypeVar("T")


def decode(data: object) -> Algorithm:
    """The well-formed algorithm that `data` holds. Anything else raises `FormatError`."""
    algorithm = _Decoder().algorithm(_Record(data, "the algorithm"))
    verify(algorithm)
    return algorithm


class _Record:
    """A JSON object whose fields are taken one by one. Leaving its `with` checks for others."""

    def __init__(self, data: object, place: str) -> None:
        self.place = place
        if not isinstance(data, dict):
            raise self.damaged("is not an object")
        self.fields = dict(data)

    def __enter__(self) -> "_Record":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if error is None and self.fields:
            raise self.damaged(f"has the unknown field {next(iter(self.fields))!r:.40}")

    def damaged(self, problem: str) -> FormatError:
        return FormatError(f"damaged algorithm: {self.place} {problem}")

    def take(self, field: str, kind: type[T]) -> T:
        value = self.fields.pop(field, None)
        # The test is exact because a bool would pass for an int.
        if type(value) is not kind or (isinstance(value, int) and abs(value) >= 1 << 63):
            raise self.damaged(f"needs a field '{field}' of type {kind.__name__}")
        return value

    def null(self, field: str) -> bool:
        """Whether the field is there and null, in which case it is taken."""
        return self.fields.get(field, ...) is None and self.fields.pop(field) is None

    def naturals(self, field: str) -> tuple[int, ...]:
        values = self.take(field, list)
        if not all(type(value) is int and 0 <= value < 1 << 63 for value in values):
            raise self.damaged(f"needs whole numbers in '{field}'")
        return tuple(values)

    def record(self, field: str) -> "_Record":
        return _Record(self.take(field, dict), f"'{field}' of {self.place}")

    def records(self, field: str) -> Iterable["_Record"]:
        for position, data in enumerate(self.take(field, list)):
            with _Record(data, f"{field}[{position}] of {self.place}") as record:
                yield record

    def choice(self, field: str, *choices: str) -> str:
        value = self.take(field, str)
        if value not in choices:
            raise self.damaged(f"has the unknown {field} {value!r:.40}")
        return value

    def dtype(self) -> DType:
        return BY_NAME[self.choice("type", *BY_NAME)]


class _Decoder:
    """Checks the form of the data. `verify` checks what it means."""

    def __init__(self) -> None:
        self.nodes: list[Expr] = []

    def algorithm(self, data: _Record, is_outermost: bool = True) -> Algorithm:
        version = data.take("version", int)
        if version > VERSION:
            raise FormatError(
                f"the algorithm has format version {version}, and this release of vecdsl reads "
                f"up to {VERSION}. Upgrade vecdsl."
            )
        if version < 1:
            raise data.damaged(f"has the version {version}")
        with data:
            for each in data.records("nodes"):
                self.nodes.append(self.node(each))
            table = data.records("gradients") if is_outermost and "gradients" in data.fields else ()
            return Algorithm(
                name=data.take("name", str),
                parameters=tuple(self.parameter(each) for each in data.records("parameters")),
                constants=tuple(self.constant(each) for each in data.records("constants")),
                stages=tuple(self.stage(each) for each in data.records("stages")),
                outputs=tuple(
                    Output(each.take("stage", str), each.take("component", int))
                    for each in data.records("outputs")
                ),
                returns_tuple=data.take("returns_tuple", bool),
                requirements=tuple(self.requirement(each) for each in data.records("requirements")),
                gradients=tuple(_Decoder().algorithm(each, is_outermost=False) for each in table),
            )

    def expression(self, data: _Record, field: str) -> Expr:
        return self.lookup(data, data.take(field, int))

    def expressions(self, data: _Record, field: str) -> tuple[Expr, ...]:
        return tuple(self.lookup(data, row) for row in data.naturals(field))

    def lookup(self, data: _Record, row: int) -> Expr:
        if not 0 <= row < len(self.nodes):
            raise data.damaged(f"uses node {row}, which is not defined before it")
        return self.nodes[row]

    def node(self, data: _Record) -> Expr:
        op, dtype = data.take("op", str), data.dtype()
        match op:
            case "const":
                return node(op, (), dtype, self.number(data, dtype))
            case "var" | "size" | "scalar":
                return node(op, (), dtype, data.take("name", str))
            case "state":
                return node(op, (), dtype, data.take("position", int))
        source = (data.take("source", str), data.take("component", int)) if op == "read" else None
        made = node(op, self.expressions(data, "args"), dtype, source)
        # Each node keeps the set of its variables, so this bounds the memory that a file can take.
        if len(made.variables) > MOST_VARIABLES:
            raise data.damaged(f"uses more than {MOST_VARIABLES} variables")
        return made

    def number(self, data: _Record, dtype: DType) -> Number:
        text = data.take("value", str)
        if is_float(dtype) and re.fullmatch("[0-9a-f]{16}", text):
            return float(struct.unpack(">d", bytes.fromhex(text))[0])
        if dtype == BOOL and text in ("0", "1"):
            return text == "1"
        if dtype.kind in "iu" and re.fullmatch("-?[0-9]{1,20}", text):
            return int(text)
        raise data.damaged(f"has a value that is not of type {dtype}")

    def parameter(self, data: _Record) -> Parameter:
        name = data.take("name", str)
        match data.choice("kind", "array", "scalar", "none"):
            case "array":
                return ArrayParameter(name, data.dtype(), self.expressions(data, "shape"))
            case "scalar":
                return ScalarParameter(name, self.expression(data, "value"))
        return NoneParameter(name)

    def constant(self, data: _Record) -> Constant:
        dtype, shape, text = data.dtype(), data.naturals("shape"), data.take("data", str)
        try:
            words = np.frombuffer(base64.b64decode(text, validate=True), f"<u{dtype.itemsize}")
            fits = len(shape) <= MOST_AXES and len(words) == math.prod(shape)
            if not fits or (dtype == BOOL and words.max(initial=0) > 1):
                raise ValueError("it does not match its shape and type")
            array = words.astype(f"u{dtype.itemsize}").view(dtype).reshape(shape)
        except ValueError as error:
            raise data.damaged(f"has bad data: {error}") from None
        array.flags.writeable = False
        return Constant(data.take("name", str), array)

    def requirement(self, data: _Record) -> Requirement:
        condition, message = self.expression(data, "condition"), data.take("message", str)
        return Requirement(condition, message, data.take("pins", bool), data.take("line", str))

    def stage(self, data: _Record) -> Stage:
        name, line = data.take("name", str), data.take("line", str)
        axes = tuple(self.axis(each) for each in data.records("axes"))
        step = tuple(
            Step(each.take("recurrence", str), each.naturals("axes"))
            for each in data.records("step")
        )
        if data.choice("kind", "func", "scatter") == "scatter":
            writes = tuple(self.write(each) for each in data.records("writes"))
            return Scatter(name, axes, self.ranges(data), writes, step, line)
        reduction = None if data.null("reduction") else self.reduction(data.record("reduction"))
        order = None if data.null("order") else self.order(data.record("order"))
        values = self.expressions(data, "values")
        rule = self.rule(data.record("rule")) if "rule" in data.fields else None
        return Func(name, axes, values, reduction, order, step, line, rule)

    def rule(self, data: _Record) -> Rule:
        with data:
            gradient, call, result = (data.take(f, int) for f in ("gradient", "call", "result"))
            inputs = tuple(map(self.input, data.records("inputs")))
            shapes = tuple(self.expressions(each, "shape") for each in data.records("results"))
            return Rule(gradient, call, result, inputs, shapes)

    def input(self, data: _Record) -> Input | None:
        shape = self.expressions(data, "shape")
        return None if data.null("first") else Input(self.expression(data, "first"), shape)

    def axis(self, data: _Record) -> Axis:
        extent = None if data.null("extent") else self.expression(data, "extent")
        return Axis(self.expression(data, "var"), extent)

    def order(self, data: _Record) -> Order:
        with data:
            return Order(data.naturals("over"), data.take("reverse", bool))

    def ranges(self, data: _Record) -> tuple[Range, ...]:
        return tuple(
            Range(*(self.expression(each, field) for field in ("var", "start", "stop")))
            for each in data.records("ranges")
        )

    def reduction(self, data: _Record) -> Reduce | Fold:
        with data:
            ranges, guard = self.ranges(data), self.expression(data, "guard")
            if data.choice("kind", "reduce", "fold") == "fold":
                init, step = self.expressions(data, "init"), self.expressions(data, "step")
                return Fold(ranges, guard, init, step, self.expression(data, "until"))
            accumulators = tuple(
                Accumulator(self.combiner(each), self.expressions(each, "terms"))
                for each in data.records("accumulators")
            )
            return Reduce(ranges, guard, accumulators)

    def write(self, data: _Record) -> Write:
        return Write(
            combiner=self.combiner(data),
            fill=self.expression(data, "fill"),
            index=self.expressions(data, "index"),
            value=self.expression(data, "value"),
            condition=self.expression(data, "condition"),
        )

    def combiner(self, data: _Record) -> Combiner:
        known = ("add", "mul", "max", "min", "argmax", "argmin", "set")
        return cast(Combiner, data.choice("combiner", *known))
