"""All that we use of TensorFlow beyond its public Python interface, checked as this is imported.

A Python hook or a C function that has moved is missed by its name. A C++ layout that has moved
would crash, so for a release that was never tested it is looked up in the wheel's own headers.
"""

import ctypes
import importlib
import inspect
import operator
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    if error.name != "tensorflow":
        raise
    raise ModuleNotFoundError(
        "vecdsl.tf needs TensorFlow. Install it with: pip install 'vecdsl[tf]'", name=error.name
    ) from None

TESTED = ("2.22",)
FFI_VERSION = (0, 4)

# C++ methods, which take and give only pointers and integers. The C interface has no way to the
# threads, or to a CUDA stream (`TF_GetStream` serves only plug-in devices), and it allocates twice
# for each tensor that it hands over.
_CONTEXT, _TENSOR = "10tensorflow15OpKernelContext", "10tensorflow6Tensor"
_SHAPE = "10tensorflow15TensorShapeBaseINS_11TensorShapeEE"
METHODS = {
    "OpKernelContext::eigen_device": (
        f"_ZNK{_CONTEXT}12eigen_deviceIN5Eigen16ThreadPoolDeviceEEERKT_v"
    ),
    "OpKernelContext::eigen_gpu_device": f"_ZNK{_CONTEXT}12eigen_deviceIN5Eigen9GpuDeviceEEERKT_v",
    "OpKernelContext::forward_input": (
        f"_ZN{_CONTEXT}34forward_input_to_output_with_shapeEiiRKNS_11TensorShapeEPPNS_6TensorE"
    ),
    "OpKernelContext::get_allocator": f"_ZN{_CONTEXT}13get_allocatorEN3tsl19AllocatorAttributesE",
    "OpKernelContext::input": f"_ZNK{_CONTEXT}5inputEi",
    "OpKernelContext::set_output": f"_ZN{_CONTEXT}10set_outputEiONS_6TensorE",
    "Tensor::Tensor": f"_ZN{_TENSOR}C1EPN3tsl9AllocatorENS_8DataTypeERKNS_11TensorShapeE",
    "Tensor::~Tensor": f"_ZN{_TENSOR}D1Ev",
    "Tensor::data": f"_ZNK{_TENSOR}4dataEv",
    "TensorShape::TensorShape": f"_ZN{_SHAPE}C1ESt16initializer_listIlE",
    "TensorShape::Clear": "_ZN10tensorflow14TensorShapeRep5ClearEv",
    "TensorShape::dims": f"_ZNK{_SHAPE}4dimsEv",
    "TensorShape::dim_size": f"_ZNK{_SHAPE}8dim_sizeEi",
}
# Never called. Its name shows that `std::function` is libstdc++'s, whose layout we imitate.
_TAKES_A_FUNCTION = "_ZN3tsl6thread10ThreadPool8ScheduleESt8functionIFvvEE"

_C_FUNCTIONS = """
    TF_NewStatus TF_DeleteStatus TF_SetStatus TF_GetCode TF_Message
    TF_NewOpDefinitionBuilder TF_OpDefinitionBuilderAddAttr TF_OpDefinitionBuilderAddInput
    TF_OpDefinitionBuilderAddOutput TF_OpDefinitionBuilderSetShapeInferenceFunction
    TF_ShapeInferenceContextSetUnknownShape TF_RegisterOpDefinition
    TF_NewKernelBuilder TF_RegisterKernelBuilder
    TF_OpKernelConstruction_GetAttrSize TF_OpKernelConstruction_GetAttrString
    TF_OpKernelConstruction_Failure TF_OpKernelContext_Failure
    TF_NumInputs TF_NumOutputs TF_InputDatatype TF_ExpectedOutputDataType TF_IsHostMemoryInput
    XLA_FFI_GetApi
"""

# For each header, what it must say with its comments and spaces taken out.
_NO_FIELDS = r"\{(return[^;]*_;|(?!virtual|_;).)*"
LAYOUTS = {
    "framework/tensor.h": rf"classTensor{_NO_FIELDS}TensorShapeshape_;TensorBuffer\*buf_;",
    "framework/tensor_shape.h": r"uint8(_t)?buf\[16\];[^;]*;\}u_;int64_tnum_elements_;\};",
    "framework/allocator.h": r"\}uint32(_t)?value=0;int32(_t)?scope_id=0;[^;]*\(\)const;\};",
    "TensorDeviceThreadPool.h": (
        rf"structThreadPoolDevice{_NO_FIELDS}ThreadPoolInterface\*pool_;intnum_threads_;"
    ),
    "TensorDeviceGpu.h": (
        r"classStreamInterface\{public:virtual~StreamInterface\(\)[^v]*virtualconstgpuStream_t&"
        rf"stream\(\).*structGpuDevice{_NO_FIELDS}constStreamInterface\*stream_;intmax_blocks_;"
    ),
    "ThreadPoolInterface.h": (
        r"classThreadPoolInterface\{public:virtualvoidSchedule\(std::function<void\(\)>\w*\)"
    ),
}


def unsupported(cause: str) -> ImportError:
    return ImportError(
        f"vecdsl.tf cannot work with TensorFlow {tf.__version__}: {cause}.\n"
        f"  Install a release that it was tested with ({', '.join(TESTED)}), or upgrade vecdsl."
    )


def _hook(path: str, parameters: str = "") -> Any:
    """The object at `module:attribute`. Its parameters must include these, in this order."""
    module, _, name = f"tensorflow.{path}".partition(":")
    try:
        found = operator.attrgetter(name)(importlib.import_module(module))
    except (ImportError, AttributeError):
        raise unsupported(f"it has no {module}.{name}") from None
    if wanted := parameters.split():
        present = [each for each in inspect.signature(found).parameters if each in wanted]
        if present != wanted:
            raise unsupported(f"{module}.{name} does not take {', '.join(wanted)}")
    return found


def _c_functions() -> dict[str, int]:
    path = Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")
    try:
        library = ctypes.CDLL(str(path))
    except OSError:
        raise unsupported(f"it has no {path.name}") from None
    names = [*_C_FUNCTIONS.split(), *METHODS.values(), _TAKES_A_FUNCTION]
    if missing := [name for name in names if not hasattr(library, name)]:
        raise unsupported(f"{path.name} does not define {', '.join(missing)}")
    return {name: ctypes.c_size_t.from_buffer(library[name]).value for name in names}


def check_layouts(include: Path) -> None:
    """Raise unless the headers under `include` declare the layouts that we rely on."""
    for name, pattern in LAYOUTS.items():
        texts = [path.read_text(errors="replace") for path in include.rglob(name)]
        if not any(re.search(pattern, re.sub(r"//.*|\s", "", text)) for text in texts):
            raise unsupported(f"the layout in its {name} is not the one that vecdsl knows")


# It marks a function for AutoGraph to leave alone. `do_not_convert` would also wrap it.
unconverted = _hook("python.autograph.impl.api:autograph_artifact")
_autograph = _hook("python.autograph.core:config")
_conversion_rules = _hook("python.autograph.core.config:CONVERSION_RULES")
_DoNotConvert = _hook("python.autograph.core.config:DoNotConvert")
_set_attribute = _hook("python.framework.ops:Operation._set_attr", "attr_name attr_value")
_convert = _hook("python.autograph.impl.api:tf_convert", "f ctx user_requested")
_autograph_status = _hook("python.autograph.core.ag_ctx:control_status_ctx")
_gradient_function = _hook("python.framework.ops:get_gradient_function", "op")
update_input = _hook("python.framework.ops:Operation._update_input", "index tensor")
Function = _hook(
    "python.eager.polymorphic_function.polymorphic_function:Function",
    "python_function name input_signature autograph jit_compile reduce_retracing",
)
context = _hook("python.eager.context:context")
_eager = _hook("python.eager:execute")
_hook("python.eager.execute:execute", "op_name num_outputs inputs attrs ctx")
must_record_gradient = _hook("python.eager.backprop:_must_record_gradient")
record_gradient = _hook("python.eager.backprop:record_gradient", "op_name inputs attrs outputs")
stop_recording = _hook("python.eager.record:stop_recording")
apply_op = _hook("python.framework.op_def_library:apply_op", "op_type_name name")
op_definition = _hook("python.framework.op_def_registry:get")
ops_with_gradients = _hook("python.framework.ops:_gradient_registry.list")
enclosing_xla_context = _hook("python.ops.control_flow_ops:get_enclosing_xla_context")
call_module = _hook("compiler.tf2xla.python.xla:call_module", "args version module Tout Sout")
vectorizers = _hook("python.ops.parallel_for.pfor:_pfor_converter_registry")
vectorized = _hook("python.ops.parallel_for.pfor:wrap", "tensor is_stacked")
NotVectorizable = _hook("python.ops.parallel_for.pfor:ConversionNotImplementedError")

ADDRESSES = _c_functions()

if ".".join(tf.__version__.split(".")[:2]) not in TESTED:
    check_layouts(Path(tf.sysconfig.get_include()))


def execute(*arguments: Any) -> Any:
    """Run an op eagerly. TensorFlow replaces this function while a debugger watches its ops."""
    return _eager.execute(*arguments)


def unwanted_inputs(operation: Any) -> frozenset[int]:
    """The inputs whose gradients a tape has no use for."""
    return frozenset(getattr(operation, "skip_input_indices", None) or ())


def take_from_host(operation: Any, inputs: list[int]) -> None:
    """Have these inputs of a node given in host memory, wherever it runs."""
    value = tf.compat.v1.AttrValue
    _set_attribute(operation, "_input_hostmem", value(list=value.ListValue(i=inputs)))


def keep_through_autograph(error: BaseException) -> None:
    """AutoGraph would replace an error of a type that it does not know with its own."""
    vars(error)["ag_pass_through"] = True


def exempt_from_autograph(package: str) -> None:
    """AutoGraph rewrites all that a `tf.function` calls, but for the packages on its list."""
    _autograph.CONVERSION_RULES = (_DoNotConvert(package), *_conversion_rules)


def converted(function: Callable[..., Any]) -> Any:
    """`function` and all that it calls as AutoGraph rewrites them, if this trace uses AutoGraph."""
    return _convert(function, _autograph_status(), user_requested=True)


def settings_of(function: Any) -> dict[str, Any]:
    """The options that `tf.function` was given."""
    names = ("autograph", "jit_compile", "reduce_retracing")
    private = {name: getattr(function, f"_{name}") for name in names}
    return private | {"input_signature": function.input_signature}


def has_own_gradient(operation: Any) -> bool:
    """Whether a node's gradient is not the one that is registered for its type."""
    return bool(operation._gradient_function) or "_gradient_op_type" in operation.node_def.attr


def has_no_gradient(operation: Any) -> bool:
    """Whether a node is declared to pass no gradient. One that lacks a rule raises instead."""
    try:
        return _gradient_function(operation) is None
    except LookupError:
        return False


def show_only(graph: Any, chosen: Callable[[Sequence[Any]], Collection[Any]]) -> None:
    """Have a graph list only the nodes that `chosen` picks from all of them, each time it is asked.

    A graph cannot lose a node, but its function is made from those that it lists.
    """
    every_node, whole = graph.get_operations, graph.as_graph_def

    def get_operations() -> list[Any]:
        nodes = every_node()
        shown = chosen(nodes)
        return [node for node in nodes if node in shown]

    def as_graph_def(*arguments: Any, **keywords: Any) -> Any:
        definition, names = whole(*arguments, **keywords), {n.name for n in get_operations()}
        for position in reversed(range(len(definition.node))):
            if definition.node[position].name not in names:
                del definition.node[position]
        return definition

    graph.get_operations, graph.as_graph_def = get_operations, as_graph_def
