"""The header of an exported kernel, for C99 and for C++."""

from itertools import groupby

from vecdsl.jit.exporting.interface import VERSION, Interface, Operand, Parameter, Refusal
from vecdsl.lower.llvm.abi import Status
from vecdsl.target import Machine

_TYPES = {
    "bool": "bool",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
}

# Every kernel's header has this, and the first one to be included defines it for all.
_SHARED = f"""\
#ifndef VECDSL_INTERFACE_VERSION
#define VECDSL_INTERFACE_VERSION {VERSION}

enum {{
    VECDSL_OVERLAP = {Refusal.OVERLAP}, /* an output shares memory with another array */
    VECDSL_BAD_POINTER = {Refusal.BAD_POINTER}, /* null, or not aligned to its element */
    VECDSL_BAD_SHAPE = {Refusal.BAD_SHAPE}, /* an extent is negative, or the array is too large */
    VECDSL_OK = {Status.OK},
    VECDSL_WRONG_INPUT = {Status.MISMATCH}, /* not a shape or an int that it was exported for */
    VECDSL_WRONG_OUTPUT = {Status.WRONG_OUTPUT}, /* not the result's shape */
    VECDSL_NO_MEMORY = {Status.NO_MEMORY},
    VECDSL_FIRST_FAILURE = {Status.FIRST_FAILURE} /* and above: a failed require, or a bad index */
}};

/* Runs the iterations from begin up to end, and gives a status. */
typedef int32_t (*vecdsl_task)(void *closure, int64_t begin, int64_t end);

/* To use threads of your own, supply a parallel_for that covers 0 up to count with tasks, in any
   order, and then gives 0 or the status of one that failed. A task may call it again. */
typedef struct vecdsl_threads {{
    int32_t (*parallel_for)(
        struct vecdsl_threads *self, vecdsl_task task, void *closure, int64_t count);
}} vecdsl_threads;

#elif VECDSL_INTERFACE_VERSION != {VERSION}
#error "These kernels have different versions of vecdsl's C interface. Export them all again."
#endif"""


def header(interface: Interface, machine: Machine) -> str:
    symbol, guard = interface.symbol, f"VECDSL_KERNEL_{interface.name}_H"
    operands = "\n".join(f"     {_described(each)}" for each in interface.operands)
    shapes = _parameters(interface, with_data=False)
    run = _parameters(interface, with_data=True)
    return f"""\
/* The kernel {interface.name}, exported by vecdsl for {machine.architecture} Linux ({machine.cpu}).

{operands}

   Arrays are in row-major order, with no gaps. A ? is an extent that may differ between calls. */

#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{_SHARED}

/* Writes the shapes that the outputs must have, and gives a status. */
int32_t {symbol("shapes")}({shapes or "void"});

/* Fills the outputs, and gives a status. If threads is null, only the calling thread is used. */
int32_t {symbol("run")}({run},
    vecdsl_threads *threads);

/* What a status of this kernel means. The text is static. */
const char *{symbol("message")}(int32_t status);

/* A pool of count threads, the caller among them, or for 0 of one for each CPU. It is null if
   there is no memory. Any exported kernel can use it, from any thread. */
vecdsl_threads *{symbol("threads_new")}(int64_t count);

/* Ends a pool that the function above made, once no call is using it. */
void {symbol("threads_free")}(vecdsl_threads *threads);

#ifdef __cplusplus
}}
#endif

#endif
"""


def _described(operand: Operand) -> str:
    extents = ", ".join("?" if extent is None else str(extent) for extent in operand.shape)
    shape = "" if operand.role == "number" else f"[{extents}]"
    return f"{operand.name}: {operand.dtype.name}{shape}"


def _parameters(interface: Interface, with_data: bool) -> str:
    """One line for each operand."""
    lines = groupby(interface.parameters(with_data), lambda each: each.operand)
    return ",".join(
        "\n    " + ", ".join(_declared(each, with_data) for each in line) for _, line in lines
    )


def _declared(parameter: Parameter, with_data: bool) -> str:
    """The part ends each name, so that none is a keyword."""
    operand, part = parameter
    name = f"{operand.name}_{part}"
    element = _TYPES.get(operand.dtype.name, f"{operand.dtype.name}_t")
    is_output = operand.role == "output"
    if part == "value":
        return f"{element} {name}"
    if part == "data":
        return f"{element} *{name}" if is_output else f"const {element} *{name}"
    shape = f"int64_t {name}[{len(operand.shape)}]"
    return shape if is_output and not with_data else f"const {shape}"
