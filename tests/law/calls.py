"""What a case's script does with its kernel: call it in several ways, and compare the results."""

from contextlib import suppress

import ml_dtypes
import numpy as np

import vecdsl as vd
from law.arrays import Guarded, guarded
from vecdsl.lang.dtypes import is_float
from vecdsl.lang.reference import interpret
from vecdsl.lang.stages import Func, Reduce, Scatter
from vecdsl.schedule.batches import with_batches


class Calls:
    """`passed` counts the calls that gave what `program.reference` gives."""

    def __init__(self, program, kernel, target):
        self.program, self.kernel, self.passed = program, kernel, 0
        self.has_signed_zeros = False
        # A device gets copies, and the emulator checks every access to them.
        self.sides = ("start", "end") if target == "cpu" else ("end",)

    def check(self, args, *, in_range, out=None):
        """`out` gives an output its strides. Unless `in_range`, there may be a `BoundsError`."""
        want = _results(self.program.reference, args, in_range)
        self.has_signed_zeros = not _may_reorder_zeros(self.program._traced(tuple(args), {})[0])
        self.passed += self._compare(args, want, in_range, out)

    def check_resized(self, args):
        """The program was drawn for other sizes, so at these it may have no result."""
        try:
            want = _results(self.program.reference, args, in_range=False)
        except vd.ShapeError:
            return
        self.passed += self._compare(args, want, in_range=False, out=None)

    def _by_rows(self, *args):
        """In the reference a bad write spoils a whole scatter, but only its own row needs it."""
        algorithm = self.program._traced(args, {})[0]
        return tuple(interpret(with_batches(algorithm, ()), args))

    def _compare(self, args, want, in_range, out):
        """Whether there were results to compare."""
        if not want or not out:
            got = _results(self.kernel, [guarded(each, "end") for each in args], in_range)
            if got and not want:
                want = _results(self._by_rows, args, in_range)
            assert want or not got, "the reference raises BoundsError, and the kernel does not"
            if not got:
                return False
            _assert_same(got, want, self.has_signed_zeros)
        compared = not out
        for side in self.sides:
            places = [Guarded(out(each) if out and each.ndim else each, side) for each in want]
            compared |= self._write([guarded(each, side) for each in args], places, want, in_range)
        if not out:
            self._overwrite(args, want, in_range)
        return compared

    def _write(self, args, places, want, in_range):
        try:
            got = _results(self.kernel, args, in_range, out=_out([each.array for each in places]))
        except vd.ScheduleError:
            assert all(each.is_blank() for each in places), "a refused schedule wrote to out"
            raise
        written = [each.taken() for each in places]
        assert all(each.is_blank() for each in places), "the kernel wrote outside out"
        if got:
            _assert_same(written, want, self.has_signed_zeros)
        return bool(got)

    def _overwrite(self, args, want, in_range):
        """Write the first result over an argument, if a dense one can hold it."""
        args = [guarded(each, "end") for each in args]
        with suppress(StopIteration):
            place = next(each for each in args if _can_hold(each, want[0]))
            out = _out([place, *map(np.empty_like, want[1:])])
            if got := _results(self.kernel, args, in_range, out=out):
                _assert_same(got, want, self.has_signed_zeros)


def _can_hold(argument, result):
    is_dense = isinstance(argument, np.ndarray) and argument.flags.carray
    return is_dense and (argument.shape, argument.dtype) == (result.shape, result.dtype)


def _out(arrays):
    return tuple(arrays) if len(arrays) > 1 else arrays[0]


def _results(kernel, args, in_range, **out):
    try:
        found = kernel(*args, **out)
    except vd.BoundsError:
        if in_range:
            raise
        return None
    return [np.asarray(each, order="C") for each in (found if type(found) is tuple else [found])]


def _may_reorder_zeros(algorithm):
    """Which of two zeros is the greatest, or is left in a scatter, depends on their order."""
    reductions = [each.reduction for each in algorithm.stages if isinstance(each, Func)]
    parts = [part for each in reductions if isinstance(each, Reduce) for part in each.accumulators]
    kinds = [each.terms[0].dtype for each in parts if each.combiner in ("min", "max")]
    kinds += [
        kind for each in algorithm.stages if isinstance(each, Scatter) for kind in each.dtypes
    ]
    return any(map(is_float, kinds))


def _assert_same(got, want, has_signed_zeros):
    for a, b in zip(got, want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), (a.dtype, a.shape, b.dtype, b.shape)
        if a.tobytes() == b.tobytes():
            continue
        if b.dtype == bool:
            # Or any byte but 0, as of an element that was never written, would pass for True.
            a, b = a.view(np.uint8), b.view(np.uint8)
        elif b.dtype == ml_dtypes.bfloat16:
            a, b = a.astype(np.float32), b.astype(np.float32)
        np.testing.assert_array_equal(a, b)
        if has_signed_zeros and is_float(b.dtype):
            signs = (np.signbit(each) & (each == 0) for each in (a, b))
            np.testing.assert_array_equal(*signs, "the sign of a zero")
