"""A kernel's two entry points: check the arguments, then give the shapes or run the loops."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from llvmlite import ir

from vecdsl.analysis.bounds import SafeAlgorithm
from vecdsl.lang.build import all_of, any_of, equal, less, mod, mul, negation, product, select
from vecdsl.lang.dtypes import BOOL, INT64
from vecdsl.lang.expr import FALSE, ONE, TRUE, ZERO, Expr, const, node
from vecdsl.lang.runnable import measured_size
from vecdsl.lang.stages import Algorithm, NoneParameter, ScalarParameter
from vecdsl.lower import arguments
from vecdsl.lower.arguments import Array
from vecdsl.lower.flatten import CACHE_LINE
from vecdsl.lower.llvm import abi
from vecdsl.lower.llvm.abi import ARRAY, I8, I64, Status
from vecdsl.lower.llvm.body import Body
from vecdsl.lower.llvm.clocks import Clock, ClockedBody
from vecdsl.lower.llvm.expressions import Evaluation
from vecdsl.lower.llvm.frame import Frame, Memory
from vecdsl.lower.llvm.host import HostBody
from vecdsl.lower.llvm.instructions import memory_type
from vecdsl.lower.statements import Block
from vecdsl.lower.variant import Variant
from vecdsl.target import Gpu, Target, current

# Index arithmetic trusts that sizes are small. A larger int gets code in which it is a constant.
_INTEGER_LIMIT = 1 << 31


class Phase(NamedTuple):
    """One of `vecdsl.lang.runnable.phases`, and its flat loops.

    `streams` gives the size in bytes above which a stage's results are stored past the caches.
    """

    safe: SafeAlgorithm
    body: Block
    streams: Mapping[str, int]


def emit(
    phases: Sequence[Phase],
    variant: Variant,
    derived: Mapping[Expr, Expr],
    target: Target,
    clocks: list[Clock] | None = None,
) -> str:
    """`derived` defines further sizes. Each phase numbers its failures after the last one's.

    Given `clocks`, code for a CPU times its stages, and its clocks are added to them.
    """
    module, algorithm = ir.Module("kernel"), phases[-1].safe.algorithm
    outputs = arguments.outputs(algorithm, variant)
    first_failure = Status.FIRST_FAILURE + len(algorithm.requirements)

    shapes = _Entry(module, abi.SHAPES_SYMBOL, target)
    shapes.check_inputs(algorithm, variant, derived)
    shapes.check_bounds(phases[0].safe, first_failure)
    for at, extent in enumerate(extent for output in outputs for extent in output.shape):
        shapes.builder.store(shapes.value(extent), shapes.item(shapes.frame.function.args[1], at))
    shapes.frame.finish(shapes.frame.join_exits())

    run = _Entry(module, abi.RUN_SYMBOL, target)
    frame = run.frame
    run.check_inputs(algorithm, variant, derived)
    run.check_bounds(phases[0].safe, first_failure)
    for output in outputs:
        run.take_shape(output, Status.WRONG_OUTPUT)
    for output in outputs:
        run.take_memory(output)
        if (above := phases[-1].streams.get(str(output.buffer[0]))) is not None:
            run.stream(output, above)
    body = Body if clocks is None else partial(ClockedBody, clocks=clocks)
    writer = (HostBody if isinstance(target, Gpu) else body)(
        frame, first_failure, frame.function.args[1]
    )
    for phase, following in pairwise(phases):
        (measure,) = phase.safe.algorithm.outputs
        with frame.nested():
            measured = writer.measure((measure.stage, measure.component), phase.body)
        frame.values[measured_size(measure.stage)] = measured
        writer.first_failure += len(phase.safe.failures)
        run.check_bounds(following.safe, writer.first_failure)
    writer.write(phases[-1].body)
    writer.finish()
    return str(module)


class _Entry:
    def __init__(self, module: ir.Module, name: str, target: Target) -> None:
        machine = current() if isinstance(target, Gpu) else target
        self._alignment = target.vector_bytes if isinstance(target, Gpu) else 0
        self.frame = Frame(ir.Function(module, abi.ENTRY, name), machine)
        self.builder, self.value = self.frame.builder, Evaluation(self.frame).value

    def item(self, numbers: ir.Value, at: int) -> ir.Value:
        return self.builder.gep(numbers, [I64(at)], source_etype=I64)

    def check_inputs(
        self, algorithm: Algorithm, variant: Variant, derived: Mapping[Expr, Expr]
    ) -> None:
        given = [each for each in algorithm.parameters if not isinstance(each, NoneParameter)]
        for position, parameter in enumerate(given):
            if isinstance(parameter, ScalarParameter):
                self._take_scalar(position, parameter.value)
        for array in arguments.inputs(algorithm, variant):
            self.take_shape(array, Status.MISMATCH)
            self.take_memory(array)
        for each, value in derived.items():
            self.frame.values[each] = self.value(value)
        for status, requirement in enumerate(algorithm.requirements, Status.FIRST_FAILURE):
            self._require(requirement.condition, status)

    def check_bounds(self, safe: SafeAlgorithm, first_failure: int) -> None:
        for condition, failure in safe.checks:
            self._require(condition, first_failure + failure)

    def take_shape(self, array: Array, otherwise: Status) -> None:
        """An extent that is a size not yet seen is learnt. Any other is checked."""
        agreements = []
        for extent, actual in zip(array.shape, self._numbers(array, "shape"), strict=True):
            if extent.op == "size" and extent not in self.frame.values:
                self.frame.values[extent] = self.value(actual)
            else:
                agreements.append(equal(extent, actual))
        self._require(all_of(agreements), otherwise)

    def take_memory(self, array: Array) -> None:
        data = self._field(array.position, "data")
        count = self.value(product(array.shape)) if array.layout.dense else None
        self.frame.buffers[array.buffer] = Memory(data, count)
        size, agreements = array.dtype.itemsize, []
        if self._alignment and array.is_aligned:
            address = node("size", (), INT64, ("given", array.position, "data"))
            self.frame.values[address] = self.builder.ptrtoint(data, I64)
            agreements.append(equal(mod(address, const(self._alignment)), ZERO))
        for axis, (stride, actual) in enumerate(
            zip(array.strides, self._numbers(array, "strides"), strict=True)
        ):
            if stride is array.open_stride(axis):
                self.frame.values[stride] = self.builder.ashr(
                    self.value(actual), I64(size.bit_length() - 1)
                )
            else:
                agreements.append(
                    any_of([equal(array.shape[axis], ONE), equal(mul(stride, const(size)), actual)])
                )
        is_empty = any_of(equal(extent, ZERO) for extent in array.shape)
        self._require(any_of([is_empty, all_of(agreements)]), Status.MISMATCH)

    def stream(self, array: Array, above: int) -> None:
        is_large = arguments.exceeds(array.shape, array.dtype, above)
        if is_large is not FALSE:
            misfit = select(is_large, const(CACHE_LINE - 1), const(-1))
            memory = self.frame.buffers[array.buffer]
            self.frame.buffers[array.buffer] = replace(memory, misfit=self.value(misfit))

    def _take_scalar(self, position: int, value: Expr) -> None:
        found = self.builder.load(self._field(position, "data"), typ=memory_type(value.dtype))
        name = node("size", (), INT64, ("given", position)) if value.op == "const" else value
        self.frame.values[name] = (
            self.builder.icmp_unsigned("!=", found, I8(0)) if value.dtype == BOOL else found
        )
        if value.op == "const":
            self._require(equal(name, value), Status.MISMATCH)
        elif value.op == "size":
            is_small = all_of(
                [less(const(-_INTEGER_LIMIT), name), less(name, const(_INTEGER_LIMIT))]
            )
            self._require(is_small, Status.MISMATCH)

    def _field(self, position: int, name: str) -> ir.Value:
        return ARRAY.load(self.builder, self.frame.function.args[0], name, position)

    def _numbers(self, array: Array, field: str) -> list[Expr]:
        """Nodes that hold the caller's shape or strides."""
        numbers, names = self._field(array.position, field), []
        for axis in range(len(array.shape)):
            names.append(node("size", (), INT64, ("given", array.position, field, axis)))
            self.frame.values[names[-1]] = self.builder.load(self.item(numbers, axis), typ=I64)
        return names

    def _require(self, condition: Expr, status: int) -> None:
        if condition is not TRUE:
            self.frame.fail_if(self.value(negation(condition)), status)
