"""Compute expressions in a frame."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from functools import partial

from llvmlite import ir

from vecdsl.lang.build import negation
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.expr import Expr, walk
from vecdsl.lower.llvm import edges, ramps
from vecdsl.lower.llvm.arithmetic import primitive
from vecdsl.lower.llvm.branches import skippable
from vecdsl.lower.llvm.choices import as_a_choice
from vecdsl.lower.llvm.dots import summed
from vecdsl.lower.llvm.extremes import Extreme, extreme, is_large, tested
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import (
    alike,
    any_lane,
    constant,
    lanes_of,
    like,
    register_type,
    widened,
)
from vecdsl.lower.llvm.loads import Loader
from vecdsl.lower.llvm.masks import Logic, masked_product
from vecdsl.lower.llvm.neighbours import Row, gathered, rows_in
from vecdsl.lower.llvm.stores import Storer
from vecdsl.lower.math import expansion
from vecdsl.lower.statements import variable


class Evaluation:
    """What is read is remembered, so one of these must not outlive a store.

    `roots` are all that it will be asked for, if that is known.
    """

    def __init__(self, frame: Frame, roots: Sequence[Expr] = ()) -> None:
        self._frame, self._skippable = frame, skippable(roots)
        self._read: ChainMap[Expr, ir.Value] = ChainMap()
        self._trees: dict[ir.Value, Extreme] = {}
        self._rows: dict[Expr, Row] = {}
        self._logic = Logic(frame.builder, frame.machine)

    def expect(self, roots: Sequence[Expr]) -> None:
        """All that is under `roots` will be asked for next, so it may be read in any order."""
        self._rows = rows_in(roots, self._frame)

    def value(self, root: Expr) -> ir.Value:
        for node in walk([root], self._needs_operands):
            if self._known(node) is None:
                self.bind(node, self._computed(node))
        return self._known(root)

    def bind(self, node: Expr, value: ir.Value) -> None:
        (self._read if node.reads else self._frame.values)[node] = value

    def loader(self, load: Expr) -> Loader:
        return Loader(self._frame, load, self.value)

    def storer(self, target: Expr) -> Storer:
        return Storer(self._frame, target, self.value)

    def _known(self, node: Expr) -> ir.Value:
        if node.op == "const":
            return constant(node.attr, node.dtype)
        return self._read.get(node) if node.reads else self._frame.values.get(node)

    def _needs_operands(self, node: Expr) -> bool:
        # A load seldom needs its offset as a vector, and a `rare` needs its `yes` in a branch.
        if node.op in _LAZY or (node.op == "load" and not any(arg.reads for arg in node.args)):
            return False
        if node.op == "load" and edges.straightened(node.args[1], self._frame):
            return False
        is_plain = self._known(node) is None and not self._can_skip(node)
        return is_plain and ramps.differences(node, self._frame) is None

    def _can_skip(self, node: Expr) -> bool:
        return (node, 1) in self._skippable or (node, 2) in self._skippable

    def _computed(self, node: Expr) -> ir.Value:
        assert node.args, f"{node} is not bound"
        if node.op == "load":
            return self._loaded(node)
        if node.op == "rare":
            return self._rare(*node.args)
        if node.op in ("pooled", "dotted"):
            return summed(node, self._frame, self.value)
        if steps := ramps.differences(node, self._frame):
            return ramps.compared(node, steps, self._frame, self.value)
        if self._can_skip(node):
            operands = [self.value(node.args[0]), self._branch(node, 1), self._branch(node, 2)]
        else:
            operands = [self._known(arg) for arg in node.args]
            builder, machine = self._frame.builder, self._frame.machine
            if node.op in ("min", "max") and is_float(node.dtype):
                return self._extreme(node, operands)
            if node.op == "select" and (
                found := masked_product(builder, node, self._known, machine)
            ):
                return found
            if found := self._logic.combined(node, operands):
                return found
        return self._expanded(node, operands) or primitive(
            self._frame.builder, node, operands, self._frame.machine
        )

    def _extreme(self, node: Expr, operands: Sequence[ir.Value]) -> ir.Value:
        builder = self._frame.builder
        trees = [self._trees.get(each, Extreme(each, each)) for each in operands]
        tree = extreme(builder, node, trees)
        result = tested(builder, tree, 8 * node.dtype.itemsize, self._frame.machine)
        if not is_large(tree):
            self._trees[result] = tree
        return result

    def _loaded(self, load: Expr) -> ir.Value:
        access, row = self.loader(load), self._rows.get(load)
        if access.is_table:
            return access.load()
        if choice := as_a_choice(load, self._frame):
            return self.value(choice)
        if row is None:
            straight = edges.straightened(load.args[1], self._frame)
            if straight is None:
                return access.load()
            afresh, gather = partial(self._afresh, self.value), partial(self._afresh, access.load)
            return edges.loaded(load, straight, self._frame, self.value, afresh, gather)
        found = gathered(self._frame, self.loader(min(row, key=row.__getitem__)), row)
        self._read.update(found)
        return found[load]

    def _afresh(self, compute: Callable[..., ir.Value], *arguments: Expr) -> ir.Value:
        """For code that may not run: what it computes and reads is forgotten after it."""
        with self._frame.nested():
            self._read = self._read.new_child()
            found = compute(*arguments)
            self._read = self._read.parents
        return found

    def _branch(self, select: Expr, at: int) -> ir.Value:
        """The value of a branch, which means nothing unless some lane chooses it."""
        root, own = select.args[at], self._skippable.get((select, at))
        if own is None:
            return self.value(root)
        for shared in walk([root], own.__contains__):
            if shared.reads and shared not in own:
                self.value(shared)
        chosen = self.value(select.args[0] if at == 1 else negation(select.args[0]))
        return self._if_any(chosen, lambda: self.value(root), None)

    def _rare(self, condition: Expr, yes: Expr, no: Expr) -> ir.Value:
        builder = self._frame.builder
        chosen, usual = alike(builder, self.value(condition), self.value(no))
        return self._if_any(
            chosen, lambda: builder.select(*alike(builder, chosen, self.value(yes), usual)), usual
        )

    def _if_any(
        self, chosen: ir.Value, compute: Callable[[], ir.Value], usual: ir.Value | None
    ) -> ir.Value:
        """`compute()` if any lane is `chosen`, and otherwise the `usual` value or else 0."""
        builder, before = self._frame.builder, self._frame.builder.block
        taken, after = builder.append_basic_block(), builder.append_basic_block()
        jump = builder.cbranch(any_lane(builder, chosen), taken, after)
        if usual is not None:
            jump.set_weights([1, 1 << 10])
        builder.position_at_end(taken)
        computed, last = self._afresh(compute), builder.block
        builder.branch(after)
        builder.position_at_end(after)
        result = builder.phi(computed.type)
        result.add_incoming(usual or ir.Constant(computed.type, None), before)
        result.add_incoming(computed, last)
        return result

    def _expanded(self, node: Expr, operands: Sequence[ir.Value]) -> ir.Value | None:
        """A call to a function of the math library, which is written once for each width."""
        if node.op in _NEVER_EXPANDED or (
            node.op in ("floordiv", "mod") and node.dtype.kind != "f"
        ):
            return None
        builder, machine = self._frame.builder, self._frame.machine
        formal = tuple(
            a if a.op == "const" and n else variable(("operand", n), a.dtype)
            for n, a in enumerate(node.args)
        )
        operands = alike(builder, *operands)
        lanes, mask = lanes_of(operands[0]), self._frame.mask
        if lanes and mask is not None and node.op in _SLOW_AT_ZERO:
            # The lanes that are not running have loaded zeros.
            operands = [builder.select(mask, operands[0], like(operands[0], 1)), *operands[1:]]
        parts = [str(each.attr) if each.op == "const" else each.dtype.name for each in formal]
        name = ".".join(["math", node.op, node.dtype.name, *parts, f"x{lanes}"])
        function = builder.module.globals.get(name)
        if function is None:
            body = expansion(node, formal, machine.has_half_conversion, machine.has_avx512)
            if body is None:
                return None
            signature = ir.FunctionType(
                widened(register_type(node.dtype), lanes), [each.type for each in operands]
            )
            function = ir.Function(builder.module, signature, name)
            function.linkage = "internal"
            function.attributes.add("alwaysinline")
            inner = Frame(function, machine)
            inner.values.update(zip(formal, function.args, strict=True))
            inner.finish(alike(inner.builder, Evaluation(inner).value(body), function.args[0])[0])
        return builder.call(function, operands)


_LAZY = frozenset(("rare", "pooled", "dotted"))
_NEVER_EXPANDED = frozenset(
    ("add", "sub", "mul", "muladd", "select", "min", "max", "lt", "le", "and")
)
_SLOW_AT_ZERO = frozenset(("log", "log2", "log10", "pow"))
