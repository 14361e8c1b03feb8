"""One C function while it is being written: its lines, its names, and the values that they hold."""

from collections import ChainMap, Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from vecdsl.lang.dtypes import BOOL, FLOAT32, DType, is_float
from vecdsl.lang.expr import TRUE, Expr, const, walk
from vecdsl.lower.cuda.text import ranges
from vecdsl.lower.cuda.text.code import ATOM, Code, Value, binary, call, choice, literal, type_name
from vecdsl.lower.cuda.text.names import fresh
from vecdsl.lower.cuda.text.operations import exactly, primitive
from vecdsl.lower.math import expansion
from vecdsl.lower.statements import Buffer, variable

_LONGEST_INLINE, _LONGEST_REPEATED = 72, 16
# CUDA's own versions of these use up all of the 4 ULP that the language allows.
_ROUGH_IN_FLOAT32 = ("tan", "arccosh")


class Writer:
    """`helpers` has the text of the functions that a whole source shares, by name."""

    def __init__(self, helpers: dict[str, str]) -> None:
        self.helpers, self.lines, self._depth = helpers, list[str](), 1
        self.values: ChainMap[Expr, Value] = ChainMap()
        self.arrays: ChainMap[Buffer, tuple[str, bool]] = ChainMap()
        """Each buffer's name, and whether it is a plain variable."""
        self._taken: ChainMap[str, None] = ChainMap()
        self._temporaries = 0

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    def name(self, wanted: str) -> str:
        name = fresh(wanted, self._taken)
        self._taken[name] = None
        return name

    @contextmanager
    def nested(self) -> Iterator[None]:
        """What is declared in here is forgotten afterwards."""
        saved = self.values, self.arrays, self._taken
        self.values, self.arrays = self.values.new_child(), self.arrays.new_child()
        self._taken = self._taken.new_child()
        yield
        self.values, self.arrays, self._taken = saved

    @contextmanager
    def unbraced(self) -> Iterator[None]:
        """Names stay taken, but values are forgotten, as a later loop may have the same counter."""
        saved, self.values = self.values, self.values.new_child()
        yield
        self.values = saved

    @contextmanager
    def braced(self, head: str) -> Iterator[None]:
        if head == "else":
            self.lines[-1] += " else {"
        else:
            self.line(f"{head} {{".lstrip())
        self._depth += 1
        with self.nested():
            yield
        self._depth -= 1
        self.line("}")

    def named(self, value: Value, wanted: str = "", qualifier: str = "const ") -> Value:
        self._temporaries += not wanted
        name = self.name(wanted or f"t{self._temporaries}")
        self.line(f"{qualifier}{type_name(value.dtype)} {name} = {value.code.text};")
        return value._replace(code=Code(name))

    def place(self, buffer: Buffer, offset: Value) -> Code:
        name, is_plain = self.arrays[buffer]
        return Code(name if is_plain else f"{name}[{offset.code.text}]")

    def computed(self, roots: Sequence[Expr]) -> list[Value]:
        """The roots' values, good until the next store. What is long or repeated gets a name."""
        counts = Counter(roots) + Counter(arg for node in walk(roots) for arg in node.args)
        return self._computed(roots, counts, ChainMap())

    def _computed(
        self, roots: Sequence[Expr], counts: Counter[Expr], found: ChainMap[Expr, Value]
    ) -> list[Value]:
        def is_new(node: Expr) -> bool:
            return node not in found and node not in self.values

        def known(node: Expr) -> Value:
            return found[node] if node in found else self.values[node]

        for node in filter(is_new, walk(roots, lambda e: is_new(e) and e.op != "rare")):
            if node.op == "const":
                found[node] = literal(node)
                continue
            if node.op == "rare":
                found[node] = self._rare(node, counts, found)
                continue
            value = self._operation(node, list(map(known, node.args)))
            is_cheap = node.dtype.kind == "i" and not node.reads
            longest = _LONGEST_INLINE if counts[node] == 1 else _LONGEST_REPEATED * is_cheap
            if len(value.code.text) > longest and not (counts[node] == 1 and node in roots):
                value = value if value.code.text.isidentifier() else self.named(value)
                (found if node.reads else self.values)[node] = value
            else:
                found[node] = value
        return list(map(known, roots))

    def _rare(self, node: Expr, counts: Counter[Expr], found: ChainMap[Expr, Value]) -> Value:
        condition, usual = self._computed([node.args[0], node.args[2]], counts, found)
        usual = Value(exactly(usual, node.dtype), node.dtype, ranges.whole(node.dtype))
        result = self.named(usual, qualifier="")
        with self.braced(f"if ({condition.code.text})"):
            (unusual,) = self._computed([node.args[1]], counts, found.new_child())
            self.line(f"{result.code.text} = {unusual.code.text};")
        return result

    def _operation(self, node: Expr, operands: list[Value]) -> Value:
        assert node.args, f"{node} is not bound"
        if node.op == "load":
            code = self.place(node.attr, operands[1])
            code = binary(code, "!=", Code("0")) if node.dtype == BOOL else code
            if node.args[0] is not TRUE:
                code = choice(operands[0].code, code, literal(const(0, node.dtype)).code)
        elif helper := self._helper(node):
            code = call(helper[0], *[operands[at].code for at in helper[1]])
        else:
            return primitive(node, operands)
        return Value(code, node.dtype, ranges.whole(node.dtype))

    def _helper(self, node: Expr) -> tuple[str, list[int]] | None:
        """The function of the math library that computes `node`, and the operands that it takes."""
        is_rough = node.op in _ROUGH_IN_FLOAT32 and node.dtype == FLOAT32
        is_remainder = node.op in ("floordiv", "mod") and is_float(node.dtype)
        if not (is_rough or is_remainder or node.op in ("pow", "cast")):
            return None
        formal = tuple(
            a if a.op == "const" and n else variable(("operand", n), a.dtype)
            for n, a in enumerate(node.args)
        )
        parts = [str(each.attr) if each.op == "const" else each.dtype.name for each in formal]
        wanted = "_".join([node.op, *parts, *["to", node.dtype.name] * (node.op == "cast")])
        name = wanted.replace("-", "minus").replace("+", "").replace(".", "p")
        taken = [at for at, each in enumerate(formal) if each.op != "const"]
        if name not in self.helpers:
            body = expansion(node, formal, native_half=True)
            if body is None:
                return None
            text = Writer(self.helpers).function(name, [formal[at] for at in taken], body)
            self.helpers[name] = text
        return f"vd::{name}", taken

    def parameter(self, leaf: Expr, wanted: str, dtype: DType, known: ranges.Range) -> str:
        name = self.name(wanted)
        self.values[leaf] = Value(Code(name, ATOM), dtype, known)
        return f"{type_name(dtype)} {name}"

    def function(self, name: str, formal: Sequence[Expr], body: Expr) -> str:
        given = [
            self.parameter(e, n, e.dtype, ranges.whole(e.dtype))
            for e, n in zip(formal, "xy", strict=False)
        ]
        self.line(f"return {self.computed([body])[0].code.text};")
        head = f"__device__ __forceinline__ {type_name(body.dtype)} {name}({', '.join(given)}) {{"
        return "\n".join([head, *self.lines, "}"])
