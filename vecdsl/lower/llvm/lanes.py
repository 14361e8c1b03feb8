"""Move the offsets of a gather from a vector into ordinary registers."""

from llvmlite import ir

from vecdsl.lower.llvm.abi import I32, I64
from vecdsl.lower.llvm.frame import Frame
from vecdsl.lower.llvm.instructions import lanes_of


def apart(frame: Frame, offsets: ir.Value) -> list[ir.Value]:
    """Each lane. Those moves are what holds up a gather on AVX2, so narrow ones go in pairs."""
    builder, lanes = frame.builder, lanes_of(offsets)
    if offsets.type.element != I32 or lanes % 2 or not frame.machine.is_narrow_x86:
        return [builder.extract_element(offsets, I32(lane)) for lane in range(lanes)]
    pairs, found = builder.bitcast(offsets, ir.VectorType(I64, lanes // 2)), []
    for at in range(lanes // 2):
        pair = _opaque(builder, builder.extract_element(pairs, I32(at)))
        found += [builder.trunc(pair, I32), builder.ashr(pair, I64(32))]
    return found


def _opaque(builder: ir.IRBuilder, word: ir.Value) -> ir.Value:
    """Empty assembly, which keeps LLVM from taking each half out of the vector after all."""
    same = builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [word], side_effect=False)
    same.attributes.add("readnone")
    same.attributes.add("nounwind")
    return same
