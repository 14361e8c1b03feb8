"""The whole text of a kernel's functions."""

from collections.abc import Sequence

from vecdsl.lang.build import cast
from vecdsl.lang.dtypes import INT32
from vecdsl.lang.expr import Expr, node
from vecdsl.lower.cuda import uses
from vecdsl.lower.cuda.function import BLOCKS, THREAD, Function, bytes_of, carried, count_of
from vecdsl.lower.cuda.text import ranges
from vecdsl.lower.cuda.text.body import Body, buffer_name
from vecdsl.lower.cuda.text.code import Code, Value, stored_name
from vecdsl.lower.cuda.text.names import fresh
from vecdsl.lower.cuda.text.prelude import prelude_for
from vecdsl.lower.cuda.text.writer import Writer
from vecdsl.lower.llvm.abi import DeviceFunction
from vecdsl.lower.printing import label
from vecdsl.lower.statements import Barrier, statements

_DYNAMIC = "extern __shared__ __align__(16) unsigned char vd_shared[];"


def source_of(functions: Sequence[Function]) -> tuple[str, tuple[DeviceFunction, ...]]:
    helpers: dict[str, str] = {}
    found: dict[str, DeviceFunction] = {}
    texts = [_DYNAMIC] * any(each.dynamic_bytes for each in functions)
    for each in functions:
        name = fresh(f"{fresh(each.stage, ())[:24]}_kernel", found)
        count = len(each.arrays) + len(each.numbers)
        found[name] = DeviceFunction(name, count, each.threads, each.dynamic_bytes)
        texts.append(_text(each, name, Writer(helpers)))
    text = "\n\n".join(texts) + "\n"
    return prelude_for(list(helpers.values()), text) + text, tuple(found.values())


def _text(function: Function, name: str, writer: Writer) -> str:
    parameters = _arrays(function, writer)
    parameters += [_number(each, function, writer) for each in function.numbers]
    _declare_shared(function, writer)
    used = uses.numbers(function.body)
    for index in filter(used.__contains__, (THREAD, *BLOCKS)):
        low, high = (0, function.threads - 1) if index is THREAD else function.ranges[index]
        built_in = Value(Code(label(index.attr)), INT32, ranges.of_leaf(index, low, high))
        writer.values[index] = writer.named(
            built_in, "thread" if index is THREAD else f"block_{index.attr[1]}"
        )
    Body(writer, function.body)
    head = f'extern "C" __global__ void __launch_bounds__({function.threads}) {name}('
    return "\n".join(
        [head, ",\n".join(f"    {each}" for each in parameters), ") {", *writer.lines, "}"]
    )


def _arrays(function: Function, writer: Writer) -> list[str]:
    """`__restrict__` lets the compiler move an access past a barrier, which is wrong for some."""
    written, declared = uses.written(function.body), []
    has_barriers = any(isinstance(each, Barrier) for each in statements(function.body))
    for buffer, dtype in function.arrays.items():
        name = writer.name(buffer_name(buffer))
        writer.arrays[buffer] = name, False
        constant = "" if buffer in written else "const "
        restrict = "" if buffer in written and has_barriers else "__restrict__ "
        declared.append(f"{constant}{stored_name(dtype)} *{restrict}{name}")
    return declared


def _number(number: Expr, function: Function, writer: Writer) -> str:
    known = ranges.of_leaf(number, *function.ranges.get(number, ()))
    name, wide = label(number.attr), carried(number).dtype
    dtype = INT32 if number.dtype == wide and wide.kind == "i" and known.fits_int else number.dtype
    if dtype == wide:
        return writer.parameter(number, name, wide, known)
    given = node("size", (), wide, ("given", number.attr, number.op))
    declared = writer.parameter(given, f"{name}_wide", wide, ranges.whole(wide))
    (narrowed,) = writer.computed([cast(given, dtype)])
    writer.values[number] = writer.named(narrowed._replace(range=known), name)
    return declared


def _declare_shared(function: Function, writer: Writer) -> None:
    offset = 0
    for each in function.shared:
        name, dtype = writer.name(buffer_name(each.buffer)), stored_name(each.dtype)
        writer.arrays[each.buffer] = name, False
        if function.dynamic_bytes:
            writer.line(f"{dtype} *{name} = reinterpret_cast<{dtype} *>(vd_shared + {offset});")
        else:
            writer.line(f"__shared__ __align__(16) {dtype} {name}[{count_of(each)}];")
        offset += bytes_of(each)
