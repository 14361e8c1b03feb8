"""The structs and statuses that the op's native code shares with Python."""

import ctypes
from enum import IntEnum

from llvmlite import ir

from vecdsl.lower.llvm.abi import I32, I64, POINTER, Struct

MESSAGE_BYTES = 4096

# One node of a graph. Its slots are the op's inputs, the algorithm's constants, then the outputs.
NODE = Struct(
    {
        "released": I64,  # set once its owner will not use it again
        "inputs": I64,
        "first_output": I64,
        "slot_count": I64,
        "batch_rank": I64,
        "frame_words": I64,
        "slots": POINTER,
        "code": I64,  # the address of the first CODE, or 0
    }
)

# A call's frame, in 8-byte words:
#
#     an `abi.ARRAY` for each slot | each slot's extents, then its strides | the outputs' extents
SLOT = Struct(
    {
        "tf_type": I32,
        "xla_type": I32,
        "itemsize": I64,
        "rank": I64,  # with the batch's axes
        "batch_rank": I64,  # 0 for a scalar or a constant
        "is_number": I64,  # a Python number, which code reads on the host
        "word": I64,  # where its extents are in the frame
        "data": POINTER,  # these two only for a constant
        "shape": POINTER,
    }
)

# A list that only grows, so calls walk it with no lock. The result may be written over the
# input `donor`, unless that is -1.
CODE = Struct({"shapes": POINTER, "run": POINTER, "donor": I64, "next": I64})

# For a GPU it also has an array of FUNCTIONs, and one of the constants' addresses on the device.
GPU_CODE = Struct(CODE.fields | {"functions": POINTER, "constants": POINTER})
FUNCTION = Struct({"handle": POINTER, "parameter_bytes": I64, "threads": I32, "dynamic_bytes": I32})

# The functions of NVIDIA's driver that a call needs. They are found when a node is first on a GPU.
DRIVER = Struct(
    dict.fromkeys(("cuLaunchKernel", "cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"), POINTER)
)

# Calls into Python are counted, so that the interpreter can end them before it shuts down.
GATE = Struct({"closed": I64, "inside": I64, "create": POINTER, "consult": POINTER})

# Both give 0, or an error code of TensorFlow's after writing its message.
#
# int32 create(char *program, int64 length, Node **node, char *message)
CREATE = ir.FunctionType(I32, [POINTER, I64, POINTER, POINTER])
# int32 consult(Node *, Array *, Code *, int32 status, char *message) explains a status, which
# that code gave if there is one. For MISSING it may add code to the node instead.
CONSULT = ir.FunctionType(I32, [POINTER, POINTER, POINTER, I32, POINTER])


class Refusal(IntEnum):
    """Statuses of the op's own, beside those of `abi.Status`."""

    MISSING = -1
    """No code has been compiled for these sizes."""
    SIGNATURE = -2
    """The tensors do not have the number, types or ranks that the program says."""
    BATCH = -3
    """The batch's axes do not broadcast together."""
    NO_ROOM = -4
    """An output, or the frame, cannot be allocated."""
    DRIVER = -5
    """This less a `CUresult` is a failure of NVIDIA's driver."""


def mirror(struct: Struct) -> type[ctypes.Structure]:
    """The same struct for ctypes, where a pointer is an integer."""
    types = {I32: ctypes.c_int32, I64: ctypes.c_int64, POINTER: ctypes.c_size_t}
    fields = [(name, types[kind]) for name, kind in struct.fields.items()]
    return type("Mirror", (ctypes.Structure,), {"_fields_": fields})
