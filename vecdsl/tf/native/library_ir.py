"""An exported library: the op's kernel for the CPU, with tables where it would call Python.

As it is loaded, a library puts its programs on a list that all such libraries in the process share,
and the first also registers the op and its kernel. A node looks up its program's text there.

Two models may call one kernel at different sizes. So a program's list of code goes on into that of
the last library with the same text, and the newest entry serves them all.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from llvmlite import ir

from vecdsl.analysis.overwriting import overwritable
from vecdsl.jit.exporting.bundle import Bundle, Member, status_messages
from vecdsl.lower.llvm.abi import ARRAY, I32, I64, POINTER, RUNTIME, Status, Struct
from vecdsl.runtime.guest_ir import Guests
from vecdsl.runtime.routine import NULL, VOID, Place, Record, Routine
from vecdsl.tf.applying import OP
from vecdsl.tf.native.call_ir import GATE_SYMBOL, Calls
from vecdsl.tf.native.executor_ir import COMPUTE_SYMBOL, CREATE_SYMBOL, define_cpu_kernel
from vecdsl.tf.native.node import Outline
from vecdsl.tf.native.records import CODE, CONSULT, CREATE, GATE, MESSAGE_BYTES, NODE, SLOT, Refusal
from vecdsl.tf.program import Program
from vecdsl.tf.registration import DEFINITION

# The address of the first `_LISTED`. Libraries from any release of vecdsl share these two, so they
# never change. Each runs its own nodes with its own `compute`.
PROGRAMS_SYMBOL = "vecdsl_exported_programs"
_LISTED = Struct(
    {
        "next": I64,
        "text": POINTER,
        "length": I64,
        "node": POINTER,
        "compute": POINTER,
        "convention": I64,
        "code": I64,  # the address of the node's first `_CODE`
    }
)
_COMPUTE = ir.FunctionType(VOID, [POINTER, POINTER])

# `explain` gives a status's message: a node's for a `Refusal`, and a code's for any other.
_NODE = Struct(NODE.fields | {"explain": POINTER})
_CODE = Struct(CODE.fields | {"explain": POINTER})
_EXPLAIN = ir.FunctionType(POINTER, [I32])

# A library calls another's code only if they agree on all of this.
_SHARED = [(*each.fields, str(each.type)) for each in (_CODE, ARRAY, RUNTIME)], list(Status)
_CONVENTION, _ANY_CONVENTION = zlib.crc32(repr(_SHARED).encode()), -1

# Where `vecdsl.tf` has been imported, its own kernel runs the nodes.
_KERNEL_PRIORITY = -1
_LAST_CONSTRUCTOR = 65535
_WAY_OUT = "Export a library from this very model with vecdsl.tf.export, and load it first."


class Served(NamedTuple):
    """A program, its text in the model, and its code in the order in which that is tried."""

    text: bytes
    program: Program
    members: Sequence[Member]


def define_library(bundle: Bundle, programs: Sequence[Served]) -> None:
    module = bundle.module
    gate, head = _zeroed(module, GATE_SYMBOL, GATE.type), _zeroed(module, PROGRAMS_SYMBOL, I64)
    define_cpu_kernel(module, Calls(module), Guests(module, bundle.machine.architecture))

    search = _define_search(module, head)
    b = Routine(module, "library.load", VOID, [])
    callbacks, first = b.record(GATE, gate), Place(b, head, I64)
    callbacks["create"], callbacks["consult"] = _define_find(search), _define_consult(module)
    # The dynamic loader runs one library's constructors at a time.
    is_only_library = b.test(first.atomic_get(), "==", 0)
    for each in programs:
        listed, inherited = _new(b, _LISTED), b.variable(I64(0))
        key = (
            bundle.array(np.frombuffer(each.text, np.uint8)),
            I64(len(each.text)),
            I64(_CONVENTION),
        )
        earlier = b.call(search, key)
        with b.if_then(b.test(earlier, "!=", NULL)):
            inherited.set(b.record(_LISTED, earlier)["code"])
        node = _node(b, bundle, each, inherited.get())
        listed["text"], listed["length"], listed["convention"] = key
        listed["node"], listed["code"] = node.address, node["code"]
        listed["compute"], listed["next"] = module.globals[COMPUTE_SYMBOL], first.atomic_get()
        first.publish(b.ptrtoint(listed.address, I64))
    with b.if_then(is_only_library):
        _register(b)
    b.ret_void()
    _run_on_load(b.function)


def _node(b: Routine, bundle: Bundle, served: Served, inherited: ir.Value) -> Record:
    """Its own code is tried before the list at `inherited`."""
    outline, program, node = Outline(served.program), served.program, _new(b, _NODE)
    for name, kind in NODE.fields.items():
        if kind == I64:
            node[name] = I64(getattr(outline.record, name))
    node["slots"] = _new(b, SLOT, len(outline.slots)).address
    for at, described in enumerate(outline.slots):
        slot = b.record(SLOT, node["slots"], I64(at))
        for name, kind in SLOT.fields.items():
            if kind != POINTER:
                slot[name] = kind(getattr(described, name))
    for at, arrays in enumerate(outline.constants, len(program.inputs)):
        slot = b.record(SLOT, node["slots"], I64(at))
        slot["data"], slot["shape"] = map(bundle.array, arrays)
    missing = f"the library has no code for {program.algorithm.name!r} at these sizes. {_WAY_OUT}"
    messages = {Refusal.MISSING: missing, **outline.refusals()}
    node["explain"] = bundle.define_messages("library.explain", messages)
    node["code"] = inherited
    for member in reversed(served.members):
        code = _new(b, _CODE)
        code["shapes"], code["run"], code["next"] = member.shapes, member.run, node["code"]
        code["donor"] = I64(_donor(program, member))
        code["explain"] = bundle.define_messages("code.explain", status_messages(member.failures))
        node["code"] = b.ptrtoint(code.address, I64)
    return node


def _donor(program: Program, member: Member) -> int:
    reads_can_fail = len(member.failures) > len(program.algorithm.requirements)
    name = None if reads_can_fail else overwritable(member.variant.specialized())
    return next((at for at, each in enumerate(program.inputs) if each.name == name), -1)


def _define_search(module: ir.Module, head: ir.Value) -> ir.Function:
    """Listed *search(char *text, int64 length, int64 convention) gives the newest, or NULL."""
    b = Routine(module, "library.search", POINTER, [POINTER, I64, I64])
    text, length, convention = b.parameters
    takes_any = b.test(convention, "==", _ANY_CONVENTION)
    address = b.variable(Place(b, head, I64).atomic_get())
    with b.while_(lambda: b.test(address.get(), "!=", 0)):
        listed = b.record(_LISTED, b.inttoptr(address.get(), POINTER))
        suits = b.or_(takes_any, b.test(listed["convention"], "==", convention))
        with b.if_then(b.and_(suits, b.test(listed["length"], "==", length))):
            difference = b.call_c("memcmp", I32, listed["text"], text, length)
            b.return_if(b.test(difference, "==", 0), listed.address)
        address.set(listed["next"])
    b.ret(NULL)
    return b.function


def _define_find(search: ir.Function) -> ir.Function:
    """A `CREATE` that gives a `_LISTED` in place of a node."""
    b = Routine(search.module, "library.find", CREATE.return_type, CREATE.args)
    text, length, result, message = b.parameters
    listed = b.call(search, [text, length, I64(_ANY_CONVENTION)])
    b.store(listed, result)
    b.return_if(b.test(listed, "!=", NULL), I32(0))
    _say(b, message, b.text(f"no loaded library has this node's kernel. {_WAY_OUT}"))
    b.ret(I32(tf.errors.NOT_FOUND))
    return b.function


def _define_consult(module: ir.Module) -> ir.Function:
    b = Routine(module, "library.consult", CONSULT.return_type, CONSULT.args)
    node, _, code, status, message = b.parameters
    explain = b.variable(b.record(_NODE, node)["explain"])
    with b.if_then(b.and_(b.test(status, ">", 0), b.test(code, "!=", NULL))):
        explain.set(b.record(_CODE, code)["explain"])
    _say(b, message, b.call_address(explain.get(), _EXPLAIN, status))
    is_full = b.or_(b.test(status, "==", Refusal.NO_ROOM), b.test(status, "==", Status.NO_MEMORY))
    b.ret(b.select(is_full, I32(tf.errors.RESOURCE_EXHAUSTED), I32(tf.errors.INVALID_ARGUMENT)))
    return b.function


def _say(b: Routine, message: ir.Value, text: ir.Value) -> None:
    b.call_c("snprintf", I32, message, I64(MESSAGE_BYTES), b.text("%s"), text, fixed=3)


def _define_dispatch(module: ir.Module) -> ir.Function:
    b = Routine(module, "library.dispatch", VOID, _COMPUTE.args)
    listed = b.record(_LISTED, b.parameters[0])
    b.call_address(listed["compute"], _COMPUTE, listed["node"], b.parameters[1])
    b.ret_void()
    return b.function


def _register(b: Routine) -> None:
    """These calls only queue the op. The function that loads the library reports a failure."""
    name, status = b.text(OP), b.call_c("TF_NewStatus", POINTER)
    definition = b.call_c("TF_NewOpDefinitionBuilder", POINTER, name)
    for part, specifications in DEFINITION.items():
        for each in specifications:
            b.call_c(f"TF_OpDefinitionBuilderAdd{part}", VOID, definition, b.text(each))
    unknown = ir.Function(b.module, _COMPUTE, "TF_ShapeInferenceContextSetUnknownShape")
    b.call_c("TF_OpDefinitionBuilderSetShapeInferenceFunction", VOID, definition, unknown)
    b.call_c("TF_RegisterOpDefinition", VOID, definition, status)
    functions = b.module.globals[CREATE_SYMBOL], _define_dispatch(b.module), NULL
    kernel = b.call_c("TF_NewKernelBuilder", POINTER, name, b.text("CPU"), *functions)
    b.call_c("TF_KernelBuilder_Priority", VOID, kernel, I32(_KERNEL_PRIORITY))
    b.call_c("TF_RegisterKernelBuilder", VOID, name, kernel, status)
    b.call_c("TF_DeleteStatus", VOID, status)


def _run_on_load(function: ir.Function) -> None:
    entry = ir.LiteralStructType([I32, POINTER, POINTER])([I32(_LAST_CONSTRUCTOR), function, NULL])
    table = ir.GlobalVariable(function.module, ir.ArrayType(entry.type, 1), "llvm.global_ctors")
    table.linkage, table.initializer = "appending", table.value_type([entry])


def _new(b: Routine, struct: Struct, count: int = 1) -> Record:
    """The first of `count` structs of zeros in the library's own data."""
    name = b.module.get_unique_name("library.record")
    return b.record(struct, _zeroed(b.module, name, ir.ArrayType(struct.type, count)))


def _zeroed(module: ir.Module, name: str, type: ir.Type) -> ir.Value:
    variable = ir.GlobalVariable(module, type, name)
    variable.initializer, variable.type = type(None), POINTER
    return variable
