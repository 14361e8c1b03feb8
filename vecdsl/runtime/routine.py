"""A builder for the runtime's own native functions, so that their IR reads like C."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from llvmlite import ir

from vecdsl.lower.llvm.abi import I1, I8, I32, I64, POINTER, Struct

VOID = ir.VoidType()
NULL = ir.Constant(POINTER, None)
TRUE, FALSE = I1(1), I1(0)

_FLOAT_MODE_WORDS = 4  # more than any C library's femode_t
_MXCSR_DEFAULT, _MXCSR_FLAGS = 0x1F80, 0x3F
_STACK_WORDS = 128


def constant(module: ir.Module, name: str, value: ir.Constant) -> ir.Value:
    """The address of a read-only `value`."""
    variable = ir.GlobalVariable(module, value.type, name)
    variable.initializer, variable.global_constant, variable.linkage = value, True, "private"
    return variable


class Routine(ir.IRBuilder):  # type: ignore[misc]
    """A new function in `module`, with the builder at its start. Integers are signed."""

    def __init__(
        self,
        module: ir.Module,
        name: str,
        result: ir.Type,
        parameters: Sequence[ir.Type],
        exported: bool = False,
    ) -> None:
        function = ir.Function(module, ir.FunctionType(result, parameters), name)
        function.linkage = "" if exported else "internal"
        super().__init__(function.append_basic_block("entry"))
        self.parameters = function.args

    def stack(self, type: ir.Type, count: int = 1) -> ir.Value:
        """The address of `count` values in the function's frame."""
        with self.goto_entry_block():
            address = self.alloca(type, count)
        address.type = POINTER  # llvmlite would tie the pointer to one pointee type.
        return address

    @contextmanager
    def scratch(self, words: ir.Value) -> Iterator[ir.Value]:
        """Room for 8-byte words, in the frame if they are few. It is NULL if the heap is full."""
        room = self.variable(self.stack(I64, _STACK_WORDS))
        is_large = self.test(words, ">", _STACK_WORDS)
        with self.if_then(is_large):
            room.set(self.call_c("malloc", POINTER, self.mul(words, I64(8))))
        yield room.get()
        with self.if_then(is_large):
            self.call_c("free", VOID, room.get())

    def variable(self, initial: ir.Value) -> "Place":
        place = Place(self, self.stack(initial.type), initial.type)
        place.set(initial)
        return place

    def element(self, type: ir.Type, array: ir.Value, index: ir.Value) -> "Place":
        return Place(self, self.gep(array, [index], source_etype=type), type)

    def record(self, struct: Struct, array: ir.Value, index: ir.Value | None = None) -> "Record":
        """The struct at `array`, or the `index`th one from there."""
        address = array if index is None else self.element(struct.type, array, index).address
        return Record(self, struct, address)

    def symbol(self, name: str) -> ir.Value:
        """The address of a variable that another library defines."""
        variable = self.module.globals.get(name) or ir.GlobalVariable(self.module, I64, name)
        variable.type = POINTER
        return variable

    def text(self, text: str) -> ir.Value:
        """The address of a C string."""
        data = bytearray(text.encode() + b"\0")
        value = ir.ArrayType(I8, len(data))(data)
        variable = constant(self.module, self.module.get_unique_name("text"), value)
        variable.type = POINTER
        return variable

    def call_c(
        self, name: str, result: ir.Type, *arguments: ir.Value, fixed: int | None = None
    ) -> ir.Value:
        """Call another library's function, which is variadic after `fixed` arguments."""
        if name not in self.module.globals:
            parameters = [argument.type for argument in arguments[:fixed]]
            ir.Function(self.module, ir.FunctionType(result, parameters, fixed is not None), name)
        return self.call(self.module.globals[name], arguments)

    def block_size(self, block: ir.Value) -> ir.Value:
        """The bytes of a block from `malloc`, or 0 for null."""
        return self.call_c("malloc_usable_size", I64, block)

    def call_address(
        self, address: ir.Value, type: ir.FunctionType, *arguments: ir.Value
    ) -> ir.Value:
        # llvmlite takes a callee's signature from its pointer's type, and drops pointer bitcasts.
        return self.call(self.inttoptr(self.ptrtoint(address, I64), type.as_pointer()), arguments)

    def test(self, left: ir.Value, operator: str, right: ir.Value | int) -> ir.Value:
        right = left.type(int(right)) if isinstance(right, int) else right
        return self.icmp_signed(operator, left, right)

    def minimum(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.select(self.test(left, "<", right), left, right)

    def maximum(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.select(self.test(left, ">", right), left, right)

    def has_any(self, flags: ir.Value, mask: int) -> ir.Value:
        return self.test(self.and_(flags, I32(mask)), "!=", 0)

    def return_if(self, condition: ir.Value, value: ir.Value) -> None:
        with self.if_then(condition):
            self.ret(value)

    def is_float_mode_default(self, architecture: str) -> ir.Value:
        """One instruction, where `default_float_mode` makes three calls."""
        if architecture == "aarch64":
            return self.test(self.call_c("llvm.aarch64.get.fpcr", I64), "==", 0)
        mxcsr = self.variable(I32(0))
        self.call_c("llvm.x86.sse.stmxcsr", VOID, mxcsr.address)
        return self.test(self.and_(mxcsr.get(), I32(~_MXCSR_FLAGS)), "==", _MXCSR_DEFAULT)

    @contextmanager
    def default_float_mode(self) -> Iterator[None]:
        """Keep denormals and round to nearest, whatever the thread's owner has chosen."""
        mode = self.stack(I64, _FLOAT_MODE_WORDS)
        self.call_c("fegetmode", I32, mode)
        self.call_c("llvm.reset.fpmode", VOID)
        yield
        self.call_c("fesetmode", I32, mode)

    @contextmanager
    def while_(self, condition: Callable[[], ir.Value]) -> Iterator[None]:
        head, body, done = (self.append_basic_block(name) for name in ("head", "body", "done"))
        self.branch(head)
        self.position_at_end(head)
        self.cbranch(condition(), body, done)
        self.position_at_end(body)
        yield
        self.branch(head)
        self.position_at_end(done)

    @contextmanager
    def forever(self) -> Iterator[None]:
        """A loop that only a return leaves. It ends the function."""
        with self.while_(lambda: TRUE):
            yield
        self.unreachable()

    @contextmanager
    def loop(self, count: ir.Value) -> Iterator[ir.Value]:
        counter = self.variable(I64(0))
        with self.while_(lambda: self.test(counter.get(), "<", count)):
            index = counter.get()
            yield index
            counter.set(self.add(index, I64(1)))


@dataclass(frozen=True)
class Place:
    """A value in memory. The atomic operations are for integers, and give the value before."""

    builder: Routine
    address: ir.Value
    type: ir.Type

    def get(self) -> ir.Value:
        return self.builder.load(self.address, typ=self.type)

    def set(self, value: ir.Value) -> None:
        self.builder.store(value, self.address)

    def add(self, value: ir.Value) -> None:
        self.set(self.builder.add(self.get(), value))

    def atomic_get(self) -> ir.Value:
        alignment = self.type.width // 8
        return self.builder.load_atomic(self.address, "seq_cst", alignment, typ=self.type)

    def atomic_add(self, value: ir.Value) -> ir.Value:
        return self.builder.atomic_rmw("add", self.address, value, "seq_cst")

    def atomic_swap(self, value: ir.Value) -> ir.Value:
        return self.builder.atomic_rmw("xchg", self.address, value, "seq_cst")

    def atomic_replace(self, expected: ir.Value, value: ir.Value) -> ir.Value:
        """Store `value` only if the place holds `expected`."""
        outcome = self.builder.cmpxchg(self.address, expected, value, "seq_cst")
        return self.builder.extract_value(outcome, 0)

    def publish(self, value: ir.Value) -> None:
        """Store `value`, so that a thread that reads it sees every earlier write too."""
        # The builder's `store_atomic` refuses opaque pointers.
        block, alignment = self.builder.block, self.type.width // 8
        self.builder._insert(ir.StoreAtomicInstr(block, value, self.address, "release", alignment))


@dataclass(frozen=True)
class Record:
    """A struct in memory. Indexing by a field's name loads or stores that field."""

    builder: Routine
    struct: Struct
    address: ir.Value

    def field(self, name: str) -> Place:
        address = self.struct.address(self.builder, self.address, name)
        return Place(self.builder, address, self.struct.fields[name])

    def __getitem__(self, name: str) -> ir.Value:
        return self.field(name).get()

    def __setitem__(self, name: str, value: ir.Value) -> None:
        self.field(name).set(value)
