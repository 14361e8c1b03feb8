"""An update of an element that other threads may be updating too."""

from vecdsl.lang.build import apply
from vecdsl.lang.dtypes import BOOL, FLOAT32, INT64, UINT8, UINT32, UINT64, DType, is_float
from vecdsl.lang.expr import Expr
from vecdsl.lang.stages import Combiner
from vecdsl.lower.cuda.text import ranges
from vecdsl.lower.cuda.text.code import Code, Value, call, converted, stored_name, type_name
from vecdsl.lower.cuda.text.operations import exactly, primitive
from vecdsl.lower.statements import variable


def atomic(place: Code, combiner: Combiner, value: Value, dtype: DType) -> str:
    address, given = Code(f"&{place.text}"), exactly(value, dtype)
    if combiner == "set":
        return f"*static_cast<volatile {stored_name(dtype)} *>({address.text}) = {given.text};"
    if combiner == "add" and dtype == FLOAT32:
        return f"{call('vd::add_to', address, given).text};"
    if combiner == "add" and dtype == INT64:
        address, given = call("reinterpret_cast<uint64 *>", address), converted(value.code, UINT64)
    is_built_in = combiner == "add" or (combiner in ("min", "max") and not is_float(dtype))
    if is_built_in and dtype.itemsize >= UINT32.itemsize:
        return f"{call(f'atomic{combiner.title()}', address, given).text};"
    name, word = type_name(dtype), "uint64" if dtype.itemsize == UINT64.itemsize else "uint32"
    a, b = (Value(Code(each), dtype, ranges.whole(dtype)) for each in "ab")
    combined = primitive(_combining(combiner, dtype), [a, b]).code.text
    function = Code(f"[]({name} a, {name} b) {{ return {combined}; }}")
    given = converted(given, UINT8) if dtype == BOOL else given
    return (
        f"{call(f'vd::update<{word}, uint{8 * dtype.itemsize}>', address, given, function).text};"
    )


def _combining(combiner: Combiner, dtype: DType) -> Expr:
    return apply(combiner, *[variable(("operand", n), dtype) for n in range(2)])
