"""Our side of XLA's foreign function interface, against the header that TensorFlow ships."""

import ctypes
import subprocess

import pytest
import tensorflow as tf

from vecdsl.tf.native import ffi
from vecdsl.tf.native.handler_ir import REGISTER_SYMBOL
from vecdsl.tf.native.records import mirror
from vecdsl.tf.registration import register

# For each of XLA's structs: ours, and the fields that we use, as `ours:theirs` if they differ.
STRUCTS = {
    "Api": (
        ffi.API,
        """major:api_version.major_version minor:api_version.minor_version
        error_create:XLA_FFI_Error_Create error_destroy:XLA_FFI_Error_Destroy
        handler_register:XLA_FFI_Handler_Register type_register:XLA_FFI_Type_Register
        state_set:XLA_FFI_State_Set state_get:XLA_FFI_State_Get
        pool_schedule:XLA_FFI_ThreadPool_Schedule pool_threads:XLA_FFI_ThreadPool_NumThreads""",
    ),
    "CallFrame": (
        ffi.CALL_FRAME,
        """extension:extension_start api context:ctx argument_count:args.size arguments:args.args
        result_count:rets.size results:rets.rets attribute_count:attrs.size
        attribute_kinds:attrs.types attributes:attrs.attrs""",
    ),
    "Buffer": (ffi.BUFFER, "type:dtype data rank shape:dims"),
    "ByteSpan": (ffi.BYTES, "data:ptr length:len"),
    "Metadata_Extension": (ffi.EXTENSION, "kind:extension_base.type metadata"),
    "Metadata": (ffi.METADATA, "major:api_version.major_version traits state_type:state_type_id"),
    "TypeInfo": (ffi.TYPE_INFO, "deleter"),
    "Error_Create_Args": (ffi.ARGUMENTS["error_create"], "message code:errc"),
    "Error_Destroy_Args": (ffi.ARGUMENTS["error_destroy"], "error"),
    "Handler_Register_Args": (
        ffi.ARGUMENTS["handler_register"],
        "name platform instantiate:bundle.instantiate execute:bundle.execute traits",
    ),
    "Type_Register_Args": (ffi.ARGUMENTS["type_register"], "name type:type_id info:type_info"),
    "State_Set_Args": (ffi.ARGUMENTS["state_set"], "context:ctx stage type:type_id state"),
    "State_Get_Args": (ffi.ARGUMENTS["state_get"], "context:ctx stage type:type_id state"),
    "ThreadPool_Schedule_Args": (ffi.ARGUMENTS["pool_schedule"], "context:ctx job:task data"),
    "ThreadPool_NumThreads_Args": (ffi.ARGUMENTS["pool_threads"], "threads:num_threads"),
}


def test_our_structs_and_numbers_are_the_headers():
    claims = [
        f"XLA_FFI_ExecutionStage_INSTANTIATE == {ffi.INSTANTIATE}",
        f"XLA_FFI_Extension_Metadata == {ffi.METADATA_QUERY}",
        f"XLA_FFI_AttrType_STRING == {ffi.STRING_ATTRIBUTE}",
    ]
    for name, number in ffi.ELEMENT_TYPES.items():
        for ours, theirs in ("bool", "PRED"), ("uint", "U"), ("int", "S"), ("float", "F"):
            name = name.replace(ours, theirs)
        claims.append(f"XLA_FFI_DataType_{name.upper()} == {number}")
    for name, (struct, fields) in STRUCTS.items():
        for names in (each.split(":") for each in fields.split()):
            offset = getattr(mirror(struct), names[0]).offset
            claims.append(f"offsetof(XLA_FFI_{name}, {names[-1]}) == {offset}")
    source = "\n".join(
        ['#include "xla/ffi/api/c_api.h"', *[f"static_assert({each});" for each in claims]]
    )
    command = ["c++", "-fsyntax-only", "-fpermissive", "-w", "-I", tf.sysconfig.get_include()]
    subprocess.run([*command, "-x", "c++", "-"], input=source, text=True, check=True)


@pytest.mark.parametrize("failing", ["type_register", "handler_register"])
def test_an_error_that_is_not_returned_to_xla_is_destroyed(failing):
    function, destroyed = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t), []

    def destroy(arguments):
        destroyed.append(mirror(ffi.ARGUMENTS["error_destroy"]).from_address(arguments).error)
        return 0

    answers = {"type_register": lambda _: 0, "error_destroy": destroy, failing: lambda _: 808}
    functions = {name: function(each) for name, each in answers.items()}
    addresses = {name: ctypes.cast(each, ctypes.c_void_p).value for name, each in functions.items()}
    prototype = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p)
    api = mirror(ffi.API)(**addresses)
    assert not prototype(register().library.address(REGISTER_SYMBOL))(ctypes.addressof(api))
    assert destroyed == [808]
