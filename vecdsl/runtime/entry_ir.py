"""The native function through which Python calls every kernel, in LLVM IR.

    PyObject *vecdsl_bind(PyObject *self)

gives a built-in function. `self` is a tuple whose first item is the kernel's `signature.table`.

It reads two layouts directly, an object's header and NumPy's array, and otherwise keeps to
CPython's stable ABI, so the same code serves every Python version.
"""

from dataclasses import dataclass

from llvmlite import ir

from vecdsl.lower.llvm.abi import ARRAY, ENTRY, I1, I8, I32, I64, POINTER, Status, Struct
from vecdsl.runtime.results_ir import LEAST_BYTES, define_handler
from vecdsl.runtime.routine import FALSE, NULL, TRUE, VOID, Record, Routine, constant
from vecdsl.runtime.signature import (
    ANY_LAYOUT,
    DENSE_LAYOUT,
    NO_UNIT_AXIS,
    SLOT,
    STORAGE,
    TABLE,
    UNIT_AXIS,
)

OBJECT = Struct({"ob_refcnt": I64, "ob_type": POINTER})
NDARRAY = Struct(
    OBJECT.fields
    | {
        "data": POINTER,
        "nd": I32,
        "dimensions": POINTER,
        "strides": POINTER,
        "base": POINTER,
        "descr": POINTER,
        "flags": I32,
    }
)
METHOD = Struct({"ml_name": POINTER, "ml_meth": POINTER, "ml_flags": I32, "ml_doc": POINTER})
METH_FASTCALL = 0x80
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400

_STACK_FRAME_WORDS = 512


@dataclass(frozen=True)
class _Call:
    """One call's table and frame, as seen from the routine `b`."""

    b: Routine
    table: Record
    frame: ir.Value

    def slot(self, index: ir.Value) -> Record:
        first = self.b.record(TABLE, self.table.address, I64(1)).address
        return self.b.record(SLOT, first, index)

    def output_slot(self, index: ir.Value) -> Record:
        return self.slot(self.b.add(self.table["inputs"], index))

    def word(self, index: ir.Value) -> ir.Value:
        return self.b.element(I64, self.frame, index).address

    def storage(self, slot: Record) -> Record:
        return self.b.record(STORAGE, self.word(slot["storage_word"]))

    def argument(self, slot: Record) -> Record:
        return self.b.record(ARRAY, self.frame, slot["argument"])

    def invoke(self, function: ir.Function, *arguments: ir.Value) -> ir.Value:
        return self.b.call(function, [self.table.address, self.frame, *arguments])


def _begin(
    module: ir.Module, name: str, result: ir.Type, pointers: int
) -> tuple[Routine, _Call, list[ir.Value]]:
    """Start a function that takes the table, the frame and `pointers` more parameters."""
    b = Routine(module, name, result, [POINTER] * (2 + pointers))
    table, frame, *others = b.parameters
    return b, _Call(b, b.record(TABLE, table), frame), others


def define_entry(module: ir.Module, architecture: str) -> None:
    """Add `vecdsl_bind` to `module`."""
    take_array = _define_take_array(module)
    take_inputs = _define_take_inputs(module, take_array, _define_take_scalar(module))
    take_outputs = _define_take_outputs(module, take_array, _define_may_overlap_itself(module))
    allocate, compute = _define_allocate(module), _define_compute(module, architecture)
    run = _define_run(module, take_inputs, allocate, take_outputs, compute)
    entry = _define_function(module, run)

    b = Routine(module, "vecdsl_bind", POINTER, [POINTER], exported=True)
    fields = [b.text("vecdsl_entry"), entry, I32(METH_FASTCALL), NULL]
    method = constant(module, "method", METHOD.type(fields))
    b.ret(b.call_c("PyCFunction_NewEx", POINTER, method, b.parameters[0], NULL))


def _define_function(module: ir.Module, run: ir.Function) -> ir.Function:
    """PyObject *entry(PyObject *self, PyObject **argv, ssize_t argc) finds room for the frame."""
    b = Routine(module, "entry", POINTER, [POINTER, POINTER, I64])
    bound, argv, argc = b.parameters
    with b.if_then(b.test(argc, "!=", 2)):
        b.ret(_status(b, I32(Status.MISMATCH.value)))
    arguments, out = (b.element(POINTER, argv, I64(index)).get() for index in range(2))
    table = b.record(TABLE, b.record(NDARRAY, _item(b, bound, I64(0)))["data"])
    frame = b.variable(b.stack(I64, _STACK_FRAME_WORDS))
    is_large = b.test(table["frame_words"], ">", _STACK_FRAME_WORDS)
    with b.if_then(is_large):
        frame.set(b.call_c("PyMem_Malloc", POINTER, b.mul(table["frame_words"], I64(8))))
        with b.if_then(b.test(frame.get(), "==", NULL)):
            b.ret(b.call_c("PyErr_NoMemory", POINTER))
    result = b.call(run, [table.address, frame.get(), arguments, out])
    with b.if_then(is_large):
        b.call_c("PyMem_Free", VOID, frame.get())
    b.ret(result)
    return b.function


def _define_run(
    module: ir.Module,
    take_inputs: ir.Function,
    allocate: ir.Function,
    take_outputs: ir.Function,
    compute: ir.Function,
) -> ir.Function:
    """PyObject *run(table, frame, arguments, out) gives the result, a status or null."""
    b, call, (arguments, out) = _begin(module, "run", POINTER, 2)
    mismatch = I32(Status.MISMATCH.value)
    with b.if_then(b.not_(call.invoke(take_inputs, arguments))):
        b.ret(_status(b, mismatch))

    result = b.variable(out)
    with b.if_else(b.test(out, "==", b.symbol("_Py_NoneStruct"))) as (fresh, given):
        with fresh:
            extents = call.word(call.table["extents_word"])
            status = b.call_address(call.table["shapes"], ENTRY, call.frame, extents)
            with b.if_then(b.test(status, "!=", Status.OK)):
                b.ret(_status(b, status))
            result.set(call.invoke(allocate, extents))
            b.return_if(b.test(result.get(), "==", NULL), NULL)
        with given:
            b.call_c("Py_IncRef", VOID, out)

    outcome = b.variable(mismatch)
    with b.if_then(call.invoke(take_outputs, result.get())):
        thread = b.call_c("PyEval_SaveThread", POINTER)
        outcome.set(call.invoke(compute))
        b.call_c("PyEval_RestoreThread", VOID, thread)
    b.return_if(b.test(outcome.get(), "==", Status.OK), result.get())
    b.call_c("Py_DecRef", VOID, result.get())
    b.ret(_status(b, outcome.get()))
    return b.function


def _define_compute(module: ir.Module, architecture: str) -> ir.Function:
    """int32 compute(table, frame) runs the kernel in the floating-point mode of the workers."""
    b, call, _ = _begin(module, "compute", I32, 0)
    run = call.table["run"], ENTRY, call.frame, call.table["runtime"]
    with b.if_then(b.is_float_mode_default(architecture)):
        b.ret(b.call_address(*run))
    with b.default_float_mode():
        status = b.call_address(*run)
    b.ret(status)
    return b.function


def _define_take_inputs(
    module: ir.Module, take_array: ir.Function, take_scalar: ir.Function
) -> ir.Function:
    """bool take_inputs(table, frame, arguments) describes the parameters and the constants."""
    b, call, (arguments,) = _begin(module, "take_inputs", I1, 1)
    b.return_if(b.not_(_has_type(b, arguments, "PyTuple_Type")), FALSE)
    parameters = call.table["parameters"]
    b.return_if(b.test(b.call_c("PyTuple_Size", I64, arguments), "!=", parameters), FALSE)
    with b.loop(call.table["inputs"]) as index:
        slot = call.slot(index)
        value = b.variable(slot["constant"])
        with b.if_then(b.test(index, "<", parameters)):
            value.set(_item(b, arguments, index))
        with b.if_else(b.test(slot["dtype"], "!=", NULL)) as (array, scalar):
            for branch, take in ((array, take_array), (scalar, take_scalar)):
                with branch:
                    b.return_if(b.not_(call.invoke(take, slot.address, value.get())), FALSE)
    b.ret(TRUE)
    return b.function


def _define_take_scalar(module: ir.Module) -> ir.Function:
    """bool take_scalar(table, frame, slot, value) takes an int, a float, a bool or None."""
    b, call, (address, value) = _begin(module, "take_scalar", I1, 2)
    slot = b.record(SLOT, address)
    b.return_if(b.test(b.record(OBJECT, value)["ob_type"], "!=", slot["type"]), FALSE)
    storage = call.storage(slot)
    storage["low"] = storage["high"] = I64(0)
    b.return_if(b.test(value, "==", b.symbol("_Py_NoneStruct")), TRUE)
    call.argument(slot)["data"] = scalar = storage.field("scalar").address
    with b.if_then(_has_type(b, value, "PyFloat_Type")):
        b.store(b.call_c("PyFloat_AsDouble", ir.DoubleType(), value), scalar)
        b.ret(TRUE)
    # A bool is an int too, and both machines are little-endian, so its one byte comes first.
    overflow = b.variable(I32(0))
    b.store(b.call_c("PyLong_AsLongLongAndOverflow", I64, value, overflow.address), scalar)
    b.ret(b.test(overflow.get(), "==", 0))
    return b.function


def _define_take_array(module: ir.Module) -> ir.Function:
    """bool take_array(table, frame, slot, value) checks an array and finds the bytes it spans."""
    b, call, (address, value) = _begin(module, "take_array", I1, 2)
    slot, array = b.record(SLOT, address), b.record(NDARRAY, value)
    b.return_if(b.test(array["ob_type"], "!=", slot["type"]), FALSE)
    with b.if_then(b.test(array["descr"], "!=", slot["dtype"])):
        same = b.call_c("PyArray_EquivTypes", I8, array["descr"], slot["dtype"])
        b.return_if(b.test(same, "==", 0), FALSE)
    rank = slot["rank"]
    b.return_if(b.test(b.sext(array["nd"], I64), "!=", rank), FALSE)
    b.return_if(b.not_(b.has_any(array["flags"], ALIGNED)), FALSE)

    # Extents and strides are copied: without the GIL, `array.shape = ...` could free NumPy's.
    storage, argument = call.storage(slot), call.argument(slot)
    argument["data"] = array["data"]
    argument["shape"] = shape = b.record(STORAGE, storage.address, I64(1)).address
    argument["strides"] = strides = b.element(I64, shape, rank).address
    start = b.ptrtoint(array["data"], I64)
    low, high = b.variable(start), b.variable(b.add(start, slot["itemsize"]))
    count, layout = b.variable(I64(1)), b.variable(I64(NO_UNIT_AXIS))
    with b.loop(rank) as axis:
        extent, stride = _axis(b, array, axis)
        b.element(I64, shape, axis).set(extent)
        b.element(I64, strides, axis).set(stride)
        reach = b.mul(stride, b.sub(extent, I64(1)))
        low.add(b.minimum(reach, I64(0)))
        high.add(b.maximum(reach, I64(0)))
        count.set(b.mul(count.get(), extent))
        is_unit = b.and_(b.test(extent, ">", 1), b.test(stride, "==", slot["itemsize"]))
        layout.set(b.select(is_unit, b.add(axis, I64(UNIT_AXIS)), layout.get()))
    b.return_if(b.test(count.get(), ">", slot["most_elements"]), FALSE)
    is_empty = b.test(count.get(), "==", 0)
    storage["low"] = b.select(is_empty, I64(0), low.get())
    storage["high"] = b.select(is_empty, I64(0), high.get())
    found = b.select(b.has_any(array["flags"], C_CONTIGUOUS), I64(DENSE_LAYOUT), layout.get())
    b.ret(b.or_(b.test(slot["layout"], "==", ANY_LAYOUT), b.test(slot["layout"], "==", found)))
    return b.function


def _define_take_outputs(
    module: ir.Module, take_array: ir.Function, may_overlap_itself: ir.Function
) -> ir.Function:
    """bool take_outputs(table, frame, out) takes arrays that are safe to write."""
    b, call, (out,) = _begin(module, "take_outputs", I1, 1)
    is_tuple, count = _has_type(b, out, "PyTuple_Type"), b.variable(I64(1))
    with b.if_then(is_tuple):
        count.set(b.call_c("PyTuple_Size", I64, out))
    b.return_if(b.test(count.get(), "!=", call.table["outputs"]), FALSE)
    with b.loop(count.get()) as index:
        slot, value = call.output_slot(index), b.variable(out)
        with b.if_then(is_tuple):
            value.set(_item(b, out, index))
        b.return_if(b.not_(call.invoke(take_array, slot.address, value.get())), FALSE)
        b.return_if(b.not_(b.has_any(b.record(NDARRAY, value.get())["flags"], WRITEABLE)), FALSE)
        b.return_if(b.call(may_overlap_itself, [value.get(), slot["itemsize"]]), FALSE)
        own = call.storage(slot)
        with b.loop(b.add(call.table["inputs"], index)) as earlier:
            other = call.storage(call.slot(earlier))
            low, high = b.maximum(own["low"], other["low"]), b.minimum(own["high"], other["high"])
            b.return_if(b.test(low, "<", high), FALSE)
    b.ret(TRUE)
    return b.function


def _define_may_overlap_itself(module: ir.Module) -> ir.Function:
    """bool may_overlap_itself(array, itemsize)

    It cannot if each axis steps over everything that the axes with no larger a stride reach.
    """
    b = Routine(module, "may_overlap_itself", I1, [POINTER, I64])
    array, itemsize = b.record(NDARRAY, b.parameters[0]), b.parameters[1]
    # NumPy calls every empty array contiguous.
    b.return_if(b.has_any(array["flags"], C_CONTIGUOUS | F_CONTIGUOUS), FALSE)
    rank = b.sext(array["nd"], I64)
    with b.loop(rank) as axis:
        extent, stride = _axis(b, array, axis)
        step, inside = b.maximum(stride, b.neg(stride)), b.variable(itemsize)
        with b.loop(rank) as other:
            other_extent, other_stride = _axis(b, array, other)
            other_step = b.maximum(other_stride, b.neg(other_stride))
            with b.if_then(b.and_(b.test(other, "!=", axis), b.test(other_step, "<=", step))):
                inside.add(b.mul(other_step, b.sub(other_extent, I64(1))))
        b.return_if(b.and_(b.test(extent, ">", 1), b.test(step, "<", inside.get())), TRUE)
    b.ret(FALSE)
    return b.function


def _define_allocate(module: ir.Module) -> ir.Function:
    """PyObject *allocate(table, frame, extents) gives the result's arrays, or null."""
    new_array = _define_new_array(module)
    b, call, (first,) = _begin(module, "allocate", POINTER, 1)
    extents = b.variable(first)
    with b.if_then(b.test(call.table["returns_tuple"], "==", 0)):
        b.ret(b.call(new_array, [call.output_slot(I64(0)).address, first]))
    arrays = b.call_c("PyTuple_New", POINTER, call.table["outputs"])
    b.return_if(b.test(arrays, "==", NULL), NULL)
    with b.loop(call.table["outputs"]) as index:
        slot = call.output_slot(index)
        array = b.call(new_array, [slot.address, extents.get()])
        extents.set(b.element(I64, extents.get(), slot["rank"]).address)
        with b.if_then(b.test(array, "==", NULL)):
            b.call_c("Py_DecRef", VOID, arrays)
            b.ret(NULL)
        b.call_c("PyTuple_SetItem", I32, arrays, index, array)
    b.ret(arrays)
    return b.function


def _define_new_array(module: ir.Module) -> ir.Function:
    """PyObject *new_array(slot, extents). A large one gets its memory from our own allocator."""
    handler = define_handler(module)
    b = Routine(module, "new_array", POINTER, [POINTER, POINTER])
    slot, extents = b.record(SLOT, b.parameters[0]), b.parameters[1]
    size = b.variable(slot["itemsize"])
    with b.loop(slot["rank"]) as axis:
        size.set(b.mul(size.get(), b.element(I64, extents, axis).get()))
    with b.if_then(b.test(size.get(), "<", LEAST_BYTES)):
        b.ret(_new_array(b, slot, extents))
    ours = b.call(handler, [])
    b.return_if(b.test(ours, "==", NULL), NULL)
    usual = b.call_c("PyDataMem_SetHandler", POINTER, ours)
    b.return_if(b.test(usual, "==", NULL), NULL)
    array = _new_array(b, slot, extents)
    # Python's functions must not be called while an error is pending.
    error = [b.variable(NULL) for _ in range(3)]
    b.call_c("PyErr_Fetch", VOID, *[each.address for each in error])
    b.call_c("Py_DecRef", VOID, b.call_c("PyDataMem_SetHandler", POINTER, usual))
    b.call_c("Py_DecRef", VOID, usual)
    b.call_c("PyErr_Restore", VOID, *[each.get() for each in error])
    b.ret(array)
    return b.function


def _new_array(b: Routine, slot: Record, extents: ir.Value) -> ir.Value:
    """An array, or null after raising MemoryError."""
    b.call_c("Py_IncRef", VOID, slot["dtype"])  # NumPy takes this reference, even if it fails.
    description = slot["type"], slot["dtype"], b.trunc(slot["rank"], I32), extents
    array = b.call_c("PyArray_NewFromDescr", POINTER, *description, NULL, NULL, I32(0), NULL)
    with b.if_then(b.test(array, "==", NULL)):
        # NumPy raises ValueError if the size in bytes overflows.
        value_error = b.load(b.symbol("PyExc_ValueError"), typ=POINTER)
        with b.if_then(b.test(b.call_c("PyErr_ExceptionMatches", I32, value_error), "!=", 0)):
            memory_error = b.load(b.symbol("PyExc_MemoryError"), typ=POINTER)
            message = b.text("the kernel's result would take 2**63 bytes or more")
            b.call_c("PyErr_SetString", VOID, memory_error, message)
    return array


def _axis(b: Routine, array: Record, axis: ir.Value) -> tuple[ir.Value, ir.Value]:
    """An axis's extent and stride."""
    extent = b.element(I64, array["dimensions"], axis).get()
    return extent, b.element(I64, array["strides"], axis).get()


def _has_type(b: Routine, value: ir.Value, symbol: str) -> ir.Value:
    return b.test(b.record(OBJECT, value)["ob_type"], "==", b.symbol(symbol))


def _item(b: Routine, items: ir.Value, index: ir.Value) -> ir.Value:
    return b.call_c("PyTuple_GetItem", POINTER, items, index)


def _status(b: Routine, status: ir.Value) -> ir.Value:
    return b.call_c("PyLong_FromLong", POINTER, b.sext(status, I64))
