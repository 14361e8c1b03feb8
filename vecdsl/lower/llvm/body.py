"""Write flat statements as LLVM IR."""

from collections.abc import Callable
from dataclasses import replace

from llvmlite import ir

from vecdsl.lang.build import all_of, apply, at_most, cast, less, maximum, minimum
from vecdsl.lang.dtypes import FLOAT32, INT32, INT64, limits
from vecdsl.lang.expr import TRUE, ZERO, Expr, const, walk
from vecdsl.lower.llvm import abi
from vecdsl.lower.llvm.abi import I32, I64
from vecdsl.lower.llvm.allocation import Allocator
from vecdsl.lower.llvm.expressions import Evaluation
from vecdsl.lower.llvm.frame import Frame, Memory, Running
from vecdsl.lower.llvm.instructions import (
    across,
    alike,
    any_lane,
    external,
    fenced,
    integers,
    lanes_of,
    like,
)
from vecdsl.lower.llvm.joining import joined
from vecdsl.lower.llvm.rows import in_rows
from vecdsl.lower.llvm.transposes import turn
from vecdsl.lower.llvm.updates import Updater, cheap_updates_in
from vecdsl.lower.statements import (
    Allocate,
    Block,
    Break,
    Buffer,
    Check,
    Fetch,
    For,
    Free,
    If,
    Let,
    Statement,
    Store,
    Turn,
    Update,
    own_expressions,
    statements,
    targets_of,
)

# Each has code of its own for runs, and a point that goes to many places seldom has them.
_MOST_UPDATES_WITH_RUNS = 4


class Body:
    """`first_failure` is the status of a `Check` whose code is 1."""

    def __init__(self, frame: Frame, first_failure: int, runtime: ir.Value | None = None) -> None:
        self._frame, self._builder = frame, frame.builder
        self.first_failure, self._runtime = first_failure, runtime
        self._allocator = Allocator(frame)
        self._after: dict[Expr, ir.Block] = {}
        self._seeks_runs = False

    def write(self, block: Block) -> None:
        """Checks store nothing, so the statement after them shares what they have read."""
        run, block = list[Statement](), in_rows(joined(block, self._frame.machine), self._frame)
        updates = sum(isinstance(each, Update) for each in block)
        for at, statement in enumerate(block, 1):
            run.append(statement)
            if at == len(block) or not isinstance(statement, Check):
                evaluation = Evaluation(self._frame, [e for s in run for e in own_expressions(s)])
                for each in run:
                    self._seeks_runs = updates <= _MOST_UPDATES_WITH_RUNS
                    self._statement(each, evaluation)
                run = []

    def measure(self, buffer: Buffer, block: Block) -> ir.Value:
        """Write `block`, and give the int64 that it stores in `buffer`."""
        slot = self._frame.slot(I64)
        self._frame.buffers[buffer] = Memory(slot)
        self.write(block)
        return self._builder.load(slot, typ=I64)

    def finish(self) -> None:
        status = self._frame.join_exits()
        self._allocator.free_all()
        if self._frame.has_streamed and self._frame.machine.architecture == "x86_64":
            # There such stores are not in order with the one that says that the work is done.
            external(self._builder, "llvm.x86.sse.sfence", ir.VoidType(), [])
        self._frame.finish(status)

    def _statement(self, statement: Statement, evaluation: Evaluation) -> None:
        frame, builder, value = self._frame, self._builder, evaluation.value
        frame.stored = {target.attr for target in targets_of(statement)}
        evaluation.expect(() if isinstance(statement, Fetch) else own_expressions(statement))
        match statement:
            case For(kind="vectorized"):
                self._vectorized(statement, evaluation)
            case For(kind="parallel"):
                self._parallel(statement, value(statement.start), value(statement.stop))
            case For():
                self._serial(statement, value(statement.start), value(statement.stop))
            case If() if cheap := cheap_updates_in(statement, frame):
                for update in cheap:
                    Updater(frame, update, evaluation).write_if(value(statement.condition))
            case If():
                self._branch(statement, value(statement.condition))
            case Let(var, named):
                frame.values[var] = value(named)
                frame.varying |= {var} if lanes_of(frame.values[var]) else set()
            case Store(targets, values):
                found = [value(each) for each in values]
                for target, each, own in zip(targets, values, found, strict=True):
                    keeps = each.op == "select" and target in each.args[1:]
                    evaluation.storer(target).store(self._whole(own, each) if keeps else own)
            case Update():
                Updater(frame, statement, evaluation).write(self._seeks_runs)
            case Turn():
                turn(frame, statement, evaluation)
            case Fetch(place, ahead) if place.op == "load":
                evaluation.loader(place).prefetch(ahead)
            case Allocate():
                self._allocator.allocate(statement, [value(each) for each in statement.extents])
            case Free(buffer):
                self._allocator.free(buffer)
            case Check(failed, code):
                stops, number = alike(builder, value(failed), value(code))
                stops = frame.masked(stops) if lanes_of(stops) else stops
                worst = across(builder, "smax", builder.select(stops, number, like(number, 0)))
                status = builder.add(worst, I32(self.first_failure - 1))
                # A check hardly ever fails, but the condition under which it counts often does.
                frame.fail_if(any_lane(builder, stops), status, at_once=failed.op == "and")
            case Break(condition, loop) if loop in self._after:
                goes_on, rest = (
                    any_lane(builder, frame.masked(value(apply("not", condition)))),
                    builder.append_basic_block(),
                )
                builder.cbranch(goes_on, rest, self._after[loop])
                builder.position_at_end(rest)

    def _whole(self, value: ir.Value, select: Expr) -> ir.Value:
        """LLVM would store only the lanes that change. On AVX2 that can take ten times as long."""
        size, lanes = select.dtype.itemsize, lanes_of(value)
        if size < FLOAT32.itemsize or lanes <= 1 or not self._frame.machine.is_narrow_x86:
            return value
        return fenced(self._builder, value, size)

    def _branch(self, branch: If, condition: ir.Value) -> None:
        frame, builder = self._frame, self._builder
        if branch.condition is TRUE:
            with frame.nested():
                self.write(branch.then)
        elif branch.otherwise:
            assert not lanes_of(condition)
            with builder.if_else(condition, likely=True) as arms:
                for arm, block in zip(arms, (branch.then, branch.otherwise), strict=True):
                    with arm, frame.nested():
                        self.write(block)
        else:
            with frame.only(condition):
                self.write(branch.then)

    def _serial(self, loop: For, start: ir.Value, stop: ir.Value) -> None:
        """If the lanes' bounds differ, one counter covers them all."""
        frame, builder = self._frame, self._builder
        low, high = limits(INT64)
        for each in _steady_quotients(loop, frame):
            Evaluation(frame).value(each)
        with frame.counting(
            self._extreme("smin", start, high), self._extreme("smax", stop, low)
        ) as (counter, after):
            frame.values[loop.var], self._after[loop.var] = counter, after
            if lanes_of(start) or lanes_of(stop):
                start, counter, stop = alike(builder, start, counter, stop)
                begun, going = (
                    builder.icmp_signed("<=", start, counter),
                    builder.icmp_signed("<", counter, stop),
                )
                with frame.only(builder.and_(begun, going)):
                    self.write(loop.body)
            else:
                self.write(loop.body)
            del self._after[loop.var]

    def _extreme(self, which: str, bound: ir.Value, neutral: int) -> ir.Value:
        if self._frame.mask is not None and lanes_of(bound):
            bound = self._builder.select(self._frame.mask, bound, like(bound, neutral))
        return across(self._builder, which, bound)

    def _vectorized(self, loop: For, evaluation: Evaluation) -> None:
        frame, lane = self._frame, loop.var
        start, stop = clamped = [
            minimum(maximum(each, ZERO), const(loop.width)) for each in (loop.start, loop.stop)
        ]
        ends = [] if start is ZERO else [self._compared(at_most, loop.start, start, lane)]
        if stop is not const(loop.width):
            ends.append(self._compared(lambda end, at: less(at, end), loop.stop, stop, lane))
        with frame.nested():
            frame.lane, frame.lanes, frame.varying = lane, loop.width, frozenset([lane])
            frame.values[lane] = integers(range(loop.width), I64)
            frame.running = Running(*map(evaluation.value, (all_of(ends), *clamped)))
            self._branch(If(all_of(ends), loop.body), frame.running.mask)

    def _compared(
        self, compare: Callable[[Expr, Expr], Expr], end: Expr, clamped: Expr, lane: Expr
    ) -> Expr:
        """Where masks are vectors, those of 64-bit comparisons must be packed at each use."""
        if self._frame.machine.has_masked_memory or end.op == "const":
            return compare(end, lane)
        return compare(cast(clamped, INT32), cast(lane, INT32))

    def _task(self, frame: Frame) -> "Body":
        return Body(frame, self.first_failure)

    def _parallel(self, loop: For, start: ir.Value, stop: ir.Value) -> None:
        """The body becomes a function, and what it uses goes to it in a struct."""
        frame, builder, module = self._frame, self._builder, self._builder.module
        used = walk(root for each in statements(loop.body) for root in own_expressions(each))
        names = [node for node in used if not node.args and node in frame.values]
        buffers = list(
            dict.fromkeys(n.attr for n in used if n.op == "load" and n.attr in frame.buffers)
        )
        fields = [
            (buffer, name, value)
            for buffer in buffers
            for name, value in vars(frame.buffers[buffer]).items()
            if isinstance(value, ir.Value) and not isinstance(value, ir.Constant)
        ]
        captured: list[ir.Value] = [
            start,
            *[frame.values[n] for n in names],
            *[value for _, _, value in fields],
        ]
        layout = ir.LiteralStructType([each.type for each in captured])

        def field(builder: ir.IRBuilder, base: ir.Value, at: int) -> ir.Value:
            return builder.gep(base, [I32(0), I32(at)], source_etype=layout)

        task = ir.Function(module, abi.TASK, module.get_unique_name("task"))
        task.linkage = "internal"
        inner, (closure, begin, end) = Frame(task, frame.machine), task.args
        loaded = (
            inner.builder.load(field(inner.builder, closure, at), typ=each.type)
            for at, each in enumerate(captured)
        )
        first = next(loaded)
        inner.values.update({name: next(loaded) for name in names})
        inner.buffers.update({b: replace(frame.buffers[b], private=0) for b in buffers})
        for buffer, name, _ in fields:
            inner.buffers[buffer] = replace(inner.buffers[buffer], **{name: next(loaded)})
        body = self._task(inner)
        body._serial(loop, inner.builder.add(first, begin), inner.builder.add(first, end))
        body.finish()

        with frame.only(builder.icmp_signed("<", start, stop)):
            closure = frame.slot(layout)
            for at, each in enumerate(captured):
                builder.store(each, field(builder, closure, at))
            run = abi.RUNTIME.load(builder, self._runtime, "parallel_for")
            run.type = abi.PARALLEL_FOR.as_pointer()
            status = builder.call(run, [self._runtime, task, closure, builder.sub(stop, start)])
            frame.fail_if(builder.icmp_signed("!=", status, I32(0)), status)


def _steady_quotients(loop: For, frame: Frame) -> list[Expr]:
    """Divisions by a size that an innermost loop does not change. LLVM fears that they may trap."""
    roots: list[Expr] = []
    for each in statements(loop.body):
        if isinstance(each, For) and each.kind != "vectorized":
            return []
        roots += own_expressions(each)
    return [
        each
        for each in walk(roots)
        if each.op in ("floordiv", "mod") and each.args[1].op != "const" and not each.reads
        if all(var in frame.values for var in each.variables) and not frame.varies(each)
    ]
