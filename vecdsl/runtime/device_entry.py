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
_ALIGNMENT = Gpu.vector_bytes
_SCALARS = frozenset((int, float, bool, type(None)))
_MISMATCH = int(Status.MISMATCH)


class DeviceEntry:
    """An `Entry`, as `entry.bind` describes it, for arrays on the device of `code`."""

    def __init__(self, code: DeviceCode, signature: Signature) -> None:
        self._code, self._signature = code, signature
        self._results: dict[Hashable, Sequence[Geometry] | int] = {}

    def __call__(self, arguments: tuple[Any, ...], out: Any) -> Any:
        given = arguments if out is None else arguments + (out if type(out) is tuple else (out,))
        operands: list[Operand] = []
        case: list[Any] = [out is None, len(arguments)]
        for value in given:
            if (kind := type(value)) in _SCALARS:
                case.append((value,) if kind is int else kind)
            elif value := value._view if kind is DeviceArray else view_of(value):
                case += value.device, value.geometry, value.address % _ALIGNMENT
            else:
                return _MISMATCH
            operands.append(value)
        code, count = self._code, len(arguments)
        if (results := self._results.get(key := tuple(case))) is None:
            if len(self._results) >= _KEPT_CASES:
                self._results.clear()
            written = None if out is None else operands[count:]
            results = self._results[key] = self._learn(operands[:count], written)
        if isinstance(results, int):
            return results
        if out is not None:
            is_safe = _may_write(operands, count)
            return code.run(operands[:count], operands[count:]) or out if is_safe else _MISMATCH
        if not self._signature.returns_tuple:
            view = View.empty(code.device, results[0])
            return code.run(operands, (view,)) or DeviceArray(view)
        views = [View.empty(code.device, each) for each in results]
        return code.run(operands, views) or tuple(map(DeviceArray, views))

    def _learn(
        self, inputs: Sequence[Operand], written: Sequence[Operand] | None
    ) -> Sequence[Geometry] | int:
        """The results' geometries, or a status."""
        outputs = self._signature.outputs
        if written is None:
            is_suitable = all(each.layout and each.layout.dense for each in outputs)
        else:
            is_suitable = self._all_fit(written, outputs) and not any(
                overlaps_itself(each.outline()) for each in written if isinstance(each, View)
            )
        if is_suitable and self._all_fit(inputs, self._signature.parameters):
            return self._code.results(inputs, outputs)
        return _MISMATCH

    def _all_fit(self, values: Sequence[Operand], slots: Sequence[Slot]) -> bool:
        return len(values) == len(slots) and all(map(self._fits, values, slots))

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
