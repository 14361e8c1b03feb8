"""A warm call on arrays that lie on a GPU, which has all but their addresses worked out."""

from collections.abc import Hashable, Sequence
from typing import Any

from vecdsl.lower.llvm.abi import Status
from vecdsl.runtime.arrays import overlaps_itself
from vecdsl.runtime.device_array import DeviceArray
from vecdsl.runtime.device_calls import DeviceCode, Operand
from vecdsl.runtime.foreign import view_of
from vecdsl.runtime.signature import ArraySlot, Signature, Slot
from vecdsl.runtime.views import Geometry, View
from vecdsl.target import Gpu

_KEPT_CASES = 256
_SCALARS = frozenset((int, float, bool, type(None)))
_MISMATCH = int(Status.MISMATCH)


class DeviceEntry:
    """An `Entry`, as `entry.bind` describes it, for arrays on the device of `code`."""

    def __init__(self, code: DeviceCode, signature: Signature) -> None:
        self._code, self._signature = code, signature
        self._results: dict[Hashable, Sequence[Geometry]] = {}

    def __call__(self, arguments: tuple[Any, ...], out: Any) -> Any:
        given = arguments if out is None else arguments + (out if type(out) is tuple else (out,))
        operands: list[Operand] = []
        case: list[Any] = [out is None, len(arguments)]
        for value in given:
            if (kind := type(value)) in _SCALARS:
                case.append((value,) if kind is int else kind)
            elif value := view_of(value):
                case += value.device, value.geometry, value.address % Gpu.vector_bytes
            else:
                return _MISMATCH
            operands.append(value)
        results = self._results.get(key := tuple(case)) or self._learn(key, operands, out is None)
        if type(results) is int:
            return results
        code, count = self._code, len(arguments)
        if out is not None:
            is_safe = _may_write(operands, count)
            return code.run(operands[:count], operands[count:]) or out if is_safe else _MISMATCH
        if not self._signature.returns_tuple:
            view = View.empty(code.device, results[0])
            return code.run(operands, (view,)) or DeviceArray(view)
        views = [View.empty(code.device, each) for each in results]
        return code.run(operands, views) or tuple(map(DeviceArray, views))

    def _learn(self, key: Hashable, operands: Sequence[Operand], allocates: bool) -> Any:
        """The results' geometries, or a status."""
        parameters, outputs = self._signature.parameters, self._signature.outputs
        slots = parameters if allocates else parameters + outputs
        if key[1] != len(parameters) or len(operands) != len(slots):  # type: ignore[index]
            return _MISMATCH
        if not all(map(self._fits, operands, slots)):
            return _MISMATCH
        if allocates and not all(each.layout and each.layout.dense for each in outputs):
            return _MISMATCH
        written = [each for each in operands[len(parameters) :] if isinstance(each, View)]
        if any(overlaps_itself(each.outline()) for each in written):
            return _MISMATCH
        results = self._code.results(operands[: len(parameters)], outputs)
        if not isinstance(results, int):
            if len(self._results) >= _KEPT_CASES:
                self._results.clear()
            self._results[key] = results
        return results

    def _fits(self, value: Operand, slot: Slot) -> bool:
        if not isinstance(value, View):
            is_wide = type(value) is int and not -(2**63) <= value < 2**63
            return type(value) is (slot or type(None)) and not is_wide
        is_usable = value.device == self._code.device and value.is_aligned
        return is_usable and ArraySlot(value.dtype, value.ndim, value.layout) == slot


def _may_write(operands: Sequence[Any], first: int) -> bool:
    """Whether the views from `first` on are writeable, and plainly share no memory with others."""
    for position in range(first, len(operands)):
        view = operands[position]
        if not view.writeable:
            return False
        for other in operands[:position]:
            if type(other) is View and view.may_overlap(other):
                return False
    return True
