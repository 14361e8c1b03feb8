"""An algorithm as JSON data: the cache key, the pickle and the saved file.

Expressions are rows of one table, `nodes`, operands first; everything else names them by row.
Rows are numbered in the order of first use, so equal algorithms give equal data in any process.
A float constant is the 16 hex digits of its binary64 bits, and an integer one is a decimal string,
since JSON numbers hold neither exactly. An array is base64 of its little-endian, row-major bytes.

Every field is spelled out here, so that renaming part of the IR cannot change the format.
"""

import base64
import functools
import hashlib
import json
import math
import operator
import re
import struct
import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from vecdsl.errors import FormatError
from vecdsl.lang.dtypes import BOOL, BY_NAME, DType, Number, is_float
from vecdsl.lang.expr import Expr, node, walk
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
Json: TypeAlias = dict[str, Any]

VERSION = 1

_hashes: "weakref.WeakKeyDictionary[Constant, str]" = weakref.WeakKeyDictionary()


def encode(algorithm: Algorithm) -> Json:
    """Data for `json.dumps`, from which `decode` rebuilds `algorithm`."""
    return _Encoder(for_fingerprint=False).algorithm(algorithm)


def fingerprint(algorithm: Algorithm) -> str:
    """A SHA-256, in hex, of everything about `algorithm` but the user's line numbers."""
    data = _Encoder(for_fingerprint=True).algorithm(algorithm)
    text = json.dumps(data, separators=(",", ":"), check_circular=False)
    return hashlib.sha256(text.encode()).hexdigest()


def decode(data: object) -> Algorithm:
    """The well-formed algorithm that `data` holds. Anything else raises `FormatError`."""
    algorithm = _Decoder().algorithm(_Record(data, "the algorithm"))
    verify(algorithm)
    return algorithm


def _little_endian(array: np.ndarray[Any, Any]) -> bytes:
    return array.view(f"u{array.itemsize}").astype(f"<u{array.itemsize}", copy=False).tobytes()


# `dtype.name` is computed in Python at each use, which is slow beside the rest of a node's row.
_type_name = functools.cache(operator.attrgetter("name"))


class _Encoder:
    def __init__(self, for_fingerprint: bool) -> None:
        self.for_fingerprint = for_fingerprint
        self.rows: dict[Expr, int] = {}

    def algorithm(self, algorithm: Algorithm) -> Json:
        gradients = [_Encoder(self.for_fingerprint).algorithm(g) for g in algorithm.gradients]
        return {
            "version": VERSION,
            "name": algorithm.name,
            "parameters": [self.parameter(each) for each in algorithm.parameters],
            "constants": [self.constant(each) for each in algorithm.constants],
            "requirements": [self.requirement(each) for each in algorithm.requirements],
            "stages": [self.stage(each) for each in algorithm.stages],
            "outputs": [{"stage": o.stage, "component": o.component} for o in algorithm.outputs],
            "returns_tuple": algorithm.returns_tuple,
            "nodes": [self.node(e) for e in self.rows],
            **({"gradients": gradients} if gradients else {}),
        }

    def row(self, root: Expr) -> int:
        if root not in self.rows:
            for e in walk([root], lambda e: e not in self.rows):
                self.rows.setdefault(e, len(self.rows))
        return self.rows[root]

    def each_row(self, roots: Iterable[Expr]) -> list[int]:
        return [self.row(root) for root in roots]

    def node(self, e: Expr) -> Json:
        data: Json = {"op": e.op, "type": _type_name(e.dtype)}
        match e.op:
            case "const" if is_float(e.dtype):
                data["value"] = struct.pack(">d", e.attr).hex()
            case "const":
                data["value"] = str(int(e.attr))
            case "var" | "size" | "scalar":
                data["name"] = e.attr
            case "state":
                data["position"] = e.attr
            case _:
                data["args"] = [self.rows[arg] for arg in e.args]
        if e.op == "read":
            data["source"], data["component"] = e.attr
        return data

    def line(self, line: str) -> Json:
        return {} if self.for_fingerprint else {"line": line}

    def parameter(self, parameter: Parameter) -> Json:
        match parameter:
            case ArrayParameter(name, dtype, shape):
                rows = self.each_row(shape)
                return {"kind": "array", "name": name, "type": _type_name(dtype), "shape": rows}
            case ScalarParameter(name, value):
                return {"kind": "scalar", "name": name, "value": self.row(value)}
            case NoneParameter(name):
                return {"kind": "none", "name": name}

    def constant(self, constant: Constant) -> Json:
        array = constant.data
        data = {"name": constant.name, "type": _type_name(array.dtype), "shape": [*array.shape]}
        if not self.for_fingerprint:
            return data | {"data": base64.b64encode(_little_endian(array)).decode()}
        if constant not in _hashes:
            _hashes[constant] = hashlib.sha256(_little_endian(array)).hexdigest()
        return data | {"sha256": _hashes[constant]}

    def requirement(self, requirement: Requirement) -> Json:
        return {
            "condition": self.row(requirement.condition),
            "message": requirement.message,
            "pins": requirement.pins,
            **self.line(requirement.line),
        }

    def stage(self, stage: Stage) -> Json:
        common = {
            "name": stage.name,
            "axes": [
                {"var": self.row(axis.var), "extent": axis.extent and self.row(axis.extent)}
                for axis in stage.axes
            ],
            "step": [{"recurrence": s.recurrence, "axes": [*s.axes]} for s in stage.step],
            **self.line(stage.line),
        }
        if isinstance(stage, Scatter):
            ranges, writes = self.ranges(stage.ranges), [self.write(w) for w in stage.writes]
            return {"kind": "scatter", **common, "ranges": ranges, "writes": writes}
        return {
            "kind": "func",
            **common,
            "reduction": stage.reduction and self.reduction(stage.reduction),
            "order": stage.order and {"over": [*stage.order.over], "reverse": stage.order.reverse},
            "values": self.each_row(stage.values),
            **({"rule": self.rule(stage.rule)} if stage.rule else {}),
        }

    def rule(self, rule: Rule) -> Json:
        inputs = [
            {
                "first": each and self.row(each.first),
                "shape": self.each_row(each.shape if each else ()),
            }
            for each in rule.inputs
        ]
        results = [{"shape": self.each_row(shape)} for shape in rule.shapes]
        numbers = {"gradient": rule.gradient, "call": rule.call, "result": rule.result}
        return numbers | {"inputs": inputs, "results": results}

    def ranges(self, ranges: Iterable[Range]) -> list[Json]:
        return [
            {"var": self.row(r.var), "start": self.row(r.start), "stop": self.row(r.stop)}
            for r in ranges
        ]

    def reduction(self, reduction: Reduce | Fold) -> Json:
        common = {"ranges": self.ranges(reduction.ranges), "guard": self.row(reduction.guard)}
        if isinstance(reduction, Reduce):
            accumulators = [
                {"combiner": each.combiner, "terms": self.each_row(each.terms)}
                for each in reduction.accumulators
            ]
            return {"kind": "reduce", **common, "accumulators": accumulators}
        return {
            "kind": "fold",
            **common,
            "init": self.each_row(reduction.init),
            "step": self.each_row(reduction.step),
            "until": self.row(reduction.until),
        }

    def write(self, write: Write) -> Json:
        return {
            "combiner": write.combiner,
            "fill": self.row(write.fill),
            "index": self.each_row(write.index),
            "value": self.row(write.value),
            "condition": self.row(write.condition),
        }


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
