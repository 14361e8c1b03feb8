"""Load and store a `Turn`: a block of rows in memory, whose columns are vectors."""

from functools import partial

from llvmlite import ir

from vecdsl.lang.build import add, minimum, mul, sub
from vecdsl.lang.expr import ONE, Expr, const
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm.expressions import Evaluation
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import joined, shuffled
from vecdsl.lower.llvm.shuffles import (
    columns_of,
    one_by_one,
    regrouped,
    section_of,
    side_by_side,
    transposed,
)
from vecdsl.lower.statements import Turn, element

_COLOURS = 3


def turn(frame: Frame, statement: Turn, evaluation: Evaluation) -> None:
    block = _Block(frame, statement, evaluation)
    if statement.ahead:
        block.prefetch()
    (_store if statement.stores else _load)(block)


class _Block:
    """It is turned in parts of `lanes` rows, each `section` of them by itself."""

    def __init__(self, frame: Frame, statement: Turn, evaluation: Evaluation) -> None:
        self.builder, self.statement, self._evaluation = frame.builder, statement, evaluation
        self.columns, dtype = statement.columns, statement.first.dtype
        self.lanes = min(statement.width, frame.machine.vector_bytes // dtype.itemsize)
        is_full = statement.rows is const(statement.width)
        self.is_dense = is_full and statement.stride is const(self.columns)
        self.section = section_of(frame.machine, dtype.itemsize, self.lanes)
        # LLVM has its own, shorter way with the three bytes of pixels, if it sees them whole.
        self.is_pixels = self.is_dense and self.columns == _COLOURS and dtype.itemsize == 1
        self.parts = range(0, statement.width, self.lanes)

    def row(self, row: int, column: int = 0) -> Expr:
        """Rows that do not exist stand for the last one that does."""
        first, stride, rows = self.statement.first, self.statement.stride, self.statement.rows
        further = add(mul(stride, minimum(const(row), sub(rows, ONE))), const(column))
        return element(first.attr, [add(first.args[1], further)], first.dtype)

    def column(self, column: int) -> Expr:
        own = self.statement
        return element(own.buffer, [const(column * own.width)], own.first.dtype)

    def read(self, first: Expr, count: int) -> ir.Value:
        access = self._evaluation.loader(first)
        return access.read(access.address(self._evaluation.value(first.args[1])), count)

    def piece(self, top: int, row: int, column: int, count: int) -> ir.Value:
        return self.read(self.row(top + row, column), count)

    def prefetch(self) -> None:
        """Rows that share cache lines are asked for together."""
        own, size = self.statement, self.statement.first.dtype.itemsize
        if own.stride.op == "const" and 0 < own.stride.attr * size <= CACHE_LINE:
            runs = [(0, own.width * own.stride.attr)]
        else:
            runs = [(row, self.columns) for row in range(own.width)]
        for row, count in runs:
            for line in range(0, count * size, CACHE_LINE):
                self._evaluation.loader(self.row(row)).prefetch(own.ahead + line)

    def write(self, first: Expr, value: ir.Value) -> None:
        access = self._evaluation.storer(first)
        access.write(value, access.address(self._evaluation.value(first.args[1])))


def _load(block: _Block) -> None:
    builder, lanes, columns, section = block.builder, block.lanes, block.columns, block.section
    parts = []
    for top in block.parts:
        if block.is_pixels:
            whole = block.read(block.row(top), lanes * columns)
            starts, stop = range(columns), lanes * columns
            parts.append([shuffled(builder, whole, range(at, stop, columns)) for at in starts])
        elif block.is_dense:
            starts = range(0, lanes * columns, section)
            sections = [block.read(block.row(top, at), section) for at in starts]
            vectors = side_by_side(builder, sections, columns)
            parts.append(transposed(builder, vectors, section, columns, section))
        else:
            parts.append(columns_of(builder, partial(block.piece, top), lanes, columns, section))
    for at in range(columns):
        block.write(block.column(at), joined(builder, [part[at] for part in parts]))


def _store(block: _Block) -> None:
    """The last row that exists is stored after those that stand for it."""
    builder, lanes, columns, section = block.builder, block.lanes, block.columns, block.section
    held = [block.read(block.column(at), block.statement.width) for at in range(columns)]
    for top in block.parts if block.is_dense else reversed(block.parts):
        vectors = [shuffled(builder, each, range(top, top + lanes)) for each in held]
        if block.is_pixels:
            first, second = joined(builder, vectors[:2]), joined(builder, vectors[2:] * 2)
            picks = [at % columns * lanes + at // columns for at in range(lanes * columns)]
            block.write(block.row(top), shuffled(builder, first, picks, second))
        elif block.is_dense:
            vectors = transposed(builder, vectors, columns, section, section)
            sections = one_by_one(builder, vectors, section)
            for at, vector in enumerate(regrouped(builder, sections, lanes)):
                block.write(block.row(top, at * lanes), vector)
        else:
            _store_rows(block, top, vectors)


def _store_rows(block: _Block, top: int, columns: list[ir.Value]) -> None:
    builder, section, pieces = block.builder, block.section, []
    for left in range(0, len(columns), section):
        own = columns[left : left + section]
        pitch = 1 << (len(own) - 1).bit_length()
        vectors = transposed(builder, own + own[-1:] * (pitch - len(own)), pitch, section, section)
        rows = regrouped(builder, one_by_one(builder, vectors, section), pitch)
        pieces += [(at, left, shuffled(builder, r, range(len(own)))) for at, r in enumerate(rows)]
    for at, left, piece in sorted(pieces, key=lambda each: -each[0]):
        block.write(block.row(top + at, left), piece)
