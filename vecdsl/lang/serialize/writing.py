"""Write an algorithm as JSON data, and hash that data."""

import base64
import functools
import hashlib
import json
import operator
import struct
import weakref
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr, walk
from vecdsl.lang.stages import (
    Algorithm,
    ArrayParameter,
    Constant,
    Fold,
    NoneParameter,
    Parameter,
    Range,
    Reduce,
    Requirement,
    Rule,
    ScalarParameter,
    Scatter,
    Stage,
    Write,
)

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
