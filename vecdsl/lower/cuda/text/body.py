"""Write the statements of one thread."""

from contextlib import nullcontext
from dataclasses import replace

from vecdsl.lang.build import add, apply, mul
from vecdsl.lang.dtypes import INT32, INT64
from vecdsl.lang.expr import TRUE, ZERO, Expr, const
from vecdsl.lower.cuda.function import Spread, count_of
from vecdsl.lower.cuda.text import ranges
from vecdsl.lower.cuda.text.code import Code, Value, binary, stored_name, type_name
from vecdsl.lower.cuda.text.updates import atomic
from vecdsl.lower.cuda.text.writer import Writer
from vecdsl.lower.printing import label
from vecdsl.lower.statements import (
    Allocate,
    Barrier,
    Block,
    Break,
    Buffer,
    Copy,
    For,
    If,
    Let,
    Statement,
    Store,
    Update,
    statements,
    variable,
)

_LONGEST_BOUND = 24
_FEW_TURNS, _SHORT_BODY = 8, 16


def buffer_name(buffer: Buffer) -> str:
    return label(buffer[0]) + (f".{buffer[1]}" if buffer[1] else "")


class Body:
    def __init__(self, writer: Writer, block: Block) -> None:
        self._writer, self._computed = writer, writer.computed
        inner = list(statements(block))
        self._private = {each.buffer for each in inner if isinstance(each, Allocate)}
        self._copied = {e.attr for c in inner if isinstance(c, Copy) for e in (c.target, c.source)}
        self._innermost: list[Expr] = []
        self._write(block)

    def _write(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, If) and statement.condition is TRUE and statement is block[-1]:
                self._write(statement.then)
            else:
                self._statement(statement)

    def _statement(self, statement: Statement) -> None:
        writer, line = self._writer, self._writer.line
        match statement:
            case Spread(step=0):
                self._one_iteration(statement)
            case Spread() if turns := self._few_turns(statement):
                self._in_turns(statement, turns)
            case For():
                self._loop(statement)
            case If(condition, then, otherwise):
                self._branch("" if condition is TRUE else self._test(condition), then)
                if otherwise:
                    self._branch("else", otherwise)
            case Let(var, value):
                writer.values[var] = writer.named(self._computed([value])[0], label(var.attr))
            case Store(targets, values):
                self._store(targets, values)
            case Update(target, combiner, value) if target.attr in self._private:
                self._store(
                    (target,), (value if combiner == "set" else apply(combiner, target, value),)
                )
            case Update(target, combiner, value):
                offset, given = self._computed([target.args[1], value])
                line(atomic(writer.place(target.attr, offset), combiner, given, target.dtype))
            case Allocate(buffer, dtype):
                count, name = count_of(statement), writer.name(buffer_name(buffer))
                writer.arrays[buffer] = name, count == 1
                aligned = "__align__(16) " * (buffer in self._copied)
                line(f"{aligned}{stored_name(dtype)} {name}{f'[{count}]' * (count > 1)};")
            case Copy(target, source, count):
                to, start = self._computed([target.args[1], source.args[1]])
                places = writer.place(target.attr, to).text, writer.place(source.attr, start).text
                line("vd::copy<{}>(&{}, &{});".format(count, *places))
            case Break(condition, loop) if self._innermost[-1:] == [loop]:
                line(f"{self._test(condition)} break;")
            case Barrier(threads):
                line(f"__syncwarp(vd::team<{threads}>());" if threads else "__syncthreads();")

    def _test(self, condition: Expr) -> str:
        return f"if ({self._computed([condition])[0].code.text})"

    def _branch(self, head: str, block: Block) -> None:
        with self._writer.braced(head):
            self._write(block)

    def _store(self, targets: tuple[Expr, ...], values: tuple[Expr, ...]) -> None:
        writer = self._writer
        found = self._computed([*[target.args[1] for target in targets], *values])
        offsets, results = found[: len(targets)], found[len(targets) :]
        if len(targets) > 1:
            pairs = zip(values, results, strict=True)
            results = [writer.named(result) if each.reads else result for each, result in pairs]
        for target, offset, result in zip(targets, offsets, results, strict=True):
            writer.line(f"{writer.place(target.attr, offset).text} = {result.code.text};")

    def _few_turns(self, loop: Spread) -> int:
        """How many, if they are worth writing out so that all their reads are under way at once."""
        if loop.stop.reads or loop.start.reads or len(list(statements(loop.body))) > _SHORT_BODY:
            return 0
        turns = -(-self._computed([loop.stop])[0].range.high // loop.step)
        is_flat = not any(type(e) is For and e.kind == "serial" for e in statements(loop.body))
        return turns if is_flat and 0 < turns <= _FEW_TURNS else 0

    def _in_turns(self, loop: Spread, turns: int) -> None:
        turn = variable((loop.var.attr[0], "turn", loop.var.attr), INT64)
        one = replace(loop, lane=add(loop.lane, mul(turn, const(loop.step))), step=0)
        self._loop(For(turn, ZERO, const(turns), (one,), "unrolled", turns))

    def _one_iteration(self, loop: Spread) -> None:
        writer = self._writer
        lane, start, stop = self._computed([loop.lane, loop.start, loop.stop])
        counter = writer.named(lane, _counter_name(loop))
        tests = [] if loop.is_exact else _bounds(counter, start, stop)
        low, high = max(lane.range.low, start.range.low), min(lane.range.high, stop.range.high - 1)
        with writer.braced(f"if ({' && '.join(tests)})") if tests else writer.unbraced():
            writer.values[loop.var] = counter._replace(
                range=ranges.of_leaf(loop.var, low, max(low, high))
            )
            self._write(loop.body)

    def _loop(self, loop: For) -> None:
        """An unrolled loop has constant bounds, so that the arrays it indexes stay in registers."""
        writer, step = self._writer, loop.step if isinstance(loop, Spread) else 1
        first = add(loop.start, loop.lane) if isinstance(loop, Spread) else loop.start
        start, stop = self._computed([first, loop.stop])
        if loop.stop.reads or len(stop.code.text) > _LONGEST_BOUND:
            stop = writer.named(stop, f"{_counter_name(loop)}_stop")
        is_unrolled = loop.kind in ("unrolled", "vectorized")
        ends = [start, stop]
        if is_unrolled:
            low, high = max(start.range.low, 0), min(stop.range.high, loop.width)
            ends = self._computed([const(min(low, loop.width)), const(max(high, 0))])
            start = writer.named(start) if loop.start.reads else start
            writer.line("#pragma unroll")
        low, high = ends[0].range.low, ends[1].range.high - 1
        is_small = ends[0].range.fits_int and ranges.Range(low, high + step, 0).fits_int
        with writer.nested():
            name, dtype = writer.name(_counter_name(loop)), INT32 if is_small else INT64
            counter = Value(Code(name), dtype, ranges.of_leaf(loop.var, low, max(low, high)))
            writer.values[loop.var] = counter
            going = binary(counter.code, "<", ends[1].code).text
            advance = f"++{name}" if step == 1 else f"{name} += {step}"
            tests = _bounds(counter, start, stop) if is_unrolled else []
            self._innermost.append(loop.var)
            with (
                writer.braced(
                    f"for ({type_name(dtype)} {name} = {ends[0].code.text}; {going}; {advance})"
                ),
                writer.braced(f"if ({' && '.join(tests)})") if tests else nullcontext(),
            ):
                self._write(loop.body)
            self._innermost.pop()


def _counter_name(loop: For) -> str:
    return str(loop.var.attr[1])


def _bounds(counter: Value, start: Value, stop: Value) -> list[str]:
    """The tests that `counter` lies between the ends, apart from those that cannot fail."""
    begun = [binary(start.code, "<=", counter.code).text] * (counter.range.low < start.range.high)
    return begun + [binary(counter.code, "<", stop.code).text] * (
        counter.range.high >= stop.range.low
    )
