import ctypes
import gc
import pickle
import shutil
import subprocess
import sys
import sysconfig
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from native_kernels import forwarding_library, increment
from strided import random_views, shares_a_byte
from vecdsl.lang.dtypes import BY_NAME, FLOAT32, INT64
from vecdsl.lower.llvm.abi import Status
from vecdsl.lower.variant import DENSE, Layout
from vecdsl.runtime import entry_ir, native
from vecdsl.runtime.arrays import layout_of
from vecdsl.runtime.entry import ArraySlot, Signature, bind

VECTOR = ArraySlot(FLOAT32, 1)


def entry_for(parameters, outputs=(VECTOR,), constants=(), **kernel):
    kernel.setdefault("extents", [4] * sum(slot.rank for slot in outputs))
    signature = Signature(tuple(parameters), tuple(outputs), len(outputs) != 1)
    return bind(forwarding_library(**kernel), signature, constants)


def vector(size=4):
    return np.zeros(size, np.float32)


def is_mismatch(result):
    return type(result) is int and result == Status.MISMATCH


def described(argument, rank):
    return argument.data, tuple(argument.shape[:rank]), tuple(argument.strides[:rank])


def layout(array):
    return array.ctypes.data, array.shape, array.strides


def test_a_parallel_kernel_from_many_threads():
    entry, x = increment(), np.arange(5000)
    with ThreadPoolExecutor(4) as threads:
        assert all((y == x + 1).all() for y in threads.map(entry, [(x,)] * 200, [None] * 200))


def test_a_slot_with_a_layout_takes_exactly_the_arrays_that_have_it():
    layouts = [DENSE, Layout(), *[Layout(unit_axis=axis) for axis in range(3)]]
    entries = {
        (rank, each): entry_for([ArraySlot(FLOAT32, rank, each)])
        for rank in (1, 2, 3)
        for each in layouts
    }
    seen = set()
    for view in random_views(2000, 4):
        taken = [
            each for each in layouts if not is_mismatch(entries[view.ndim, each]((view,), None))
        ]
        assert taken == [layout_of(view)]
        seen.update(taken)
    assert seen == set(layouts)


def test_out_is_written_and_returned():
    entry, x, out = increment(), np.arange(5), np.zeros(5, np.int64)
    assert entry((x,), out) is out
    assert out.tolist() == [1, 2, 3, 4, 5]
    wrapped = (out,)
    assert entry((x,), wrapped) is wrapped


def test_the_kernel_sees_parameters_then_constants_then_outputs():
    x, constant, seen = np.zeros((6, 8), np.float32)[::-2, 1::3].T, np.arange(3), []

    def on_run(arguments):
        scalars = {0: ctypes.c_int64, 2: ctypes.c_double, 3: ctypes.c_uint8, 4: ctypes.c_uint8}
        seen.extend(kind.from_address(arguments[at].data).value for at, kind in scalars.items())
        seen.extend(described(arguments[at], rank) for at, rank in [(1, 2), (5, 1), (6, 1)])
        return 0

    parameters = [int, None, ArraySlot(FLOAT32, 2), float, bool, bool]
    entry = entry_for(parameters, constants=(constant,), on_run=on_run)
    result = entry((-(2**63), None, x, 0.1, True, False), None)
    assert seen == [-(2**63), 0.1, 1, 0, layout(x), layout(constant), layout(result)]


def test_fresh_outputs():
    slots = [ArraySlot(BY_NAME["bfloat16"], 2), ArraySlot(INT64, 0), ArraySlot(FLOAT32, 3)]
    results = entry_for([], slots, extents=[2, 3, 4, 0, 5])((), None)
    assert type(results) is tuple
    assert [result.shape for result in results] == [(2, 3), (), (4, 0, 5)]
    assert [result.dtype for result in results] == [slot.dtype for slot in slots]
    assert all(type(result) is np.ndarray and result.flags.carray for result in results)


def test_a_tuple_of_one():
    entry, out = bind(forwarding_library(extents=[2]), Signature((), (VECTOR,), True), ()), vector()
    assert [result.shape for result in entry((), None)] == [(2,)]
    assert entry((), out) is out


@pytest.mark.parametrize("extent", [2**55, 2**62])
def test_a_failed_allocation_is_a_memory_error(extent):
    with pytest.raises(MemoryError):
        entry_for([], extents=[extent])((), None)
    with pytest.raises(MemoryError):
        entry_for([], [VECTOR, VECTOR], extents=[1, extent])((), None)


def test_the_kernels_statuses_come_back():
    assert entry_for([], shapes_status=5)((), None) == 5
    assert entry_for([], on_run=lambda arguments: 6)((), None) == 6
    assert entry_for([], on_run=lambda arguments: 2)((), vector()) == Status.WRONG_OUTPUT


@pytest.mark.parametrize("dtype", BY_NAME.values(), ids=BY_NAME)
def test_only_an_equivalent_dtype_matches(dtype):
    entry = entry_for([ArraySlot(dtype, 1)])
    copies = [pickle.loads(pickle.dumps(dtype)), np.dtype(dtype, metadata={"unit": "m"})]
    others = [dtype.newbyteorder(), *map(np.dtype, ["q", "Q", "V2", "M8[s]", "O", "c8"])]
    for candidate in [*copies, *others, *BY_NAME.values()]:
        assert is_mismatch(entry((np.zeros(2, candidate),), None)) == (candidate != dtype)


def misaligned():
    return np.zeros(17, np.uint8)[1:].view(np.float32)


def read_only():
    return np.frombuffer(bytes(16), np.float32)


@pytest.mark.parametrize(
    "slot, value",
    [
        (VECTOR, [1.0]),
        (VECTOR, None),
        (VECTOR, np.zeros((2, 2), np.float32)),
        (VECTOR, vector().view(np.recarray)),
        (VECTOR, misaligned()),
        (VECTOR, np.zeros(4, "f4,u1")["f0"]),
        (ArraySlot(FLOAT32, 0), np.float32(1)),
        (int, 2**63),
        (int, -(2**63) - 1),
        (int, True),
        (int, 1.0),
        (int, np.int64(1)),
        (float, 1),
        (float, np.float64(1)),
        (bool, 1),
        (None, 0),
    ],
)
def test_a_wrong_argument_is_a_mismatch(slot, value):
    ran = []
    assert is_mismatch(entry_for([slot], on_run=ran.append)((value,), None))
    assert not ran


def test_a_wrong_call_is_a_mismatch():
    entry, x = entry_for([VECTOR]), vector()
    for call in [(), ((x,),), ((x,), None, None), ((), None), ((x, x), None), ([x], None)]:
        assert is_mismatch(entry(*call))


def test_a_wrong_out_is_a_mismatch():
    one, two = entry_for([]), entry_for([], [VECTOR, VECTOR])
    for out in [(), [vector()], (vector(), vector()), (None,), 3, read_only(), misaligned()]:
        assert is_mismatch(one((), out))
    for out in [vector(), (vector(),), (vector(), np.zeros(4))]:
        assert is_mismatch(two((), out))


@pytest.mark.parametrize(
    "first, second, overlap",
    [
        (np.s_[:4], np.s_[:4], True),
        (np.s_[:4], np.s_[3:7], True),
        (np.s_[:4], np.s_[6:2:-1], True),
        (np.s_[::2], np.s_[1::2], True),
        (np.s_[:4], np.s_[4:], False),
        (np.s_[3::-1], np.s_[:3:-1], False),
        (np.s_[:], np.s_[2:2], False),
    ],
)
def test_out_must_lie_apart_from_every_other_array(first, second, overlap):
    memory = vector(8)
    for a, b in (memory[first], memory[second]), (memory[second], memory[first]):
        assert is_mismatch(entry_for([VECTOR, int, None])((a, 1, None), b)) == overlap
        assert is_mismatch(entry_for([], constants=(a,))((), b)) == overlap
        assert is_mismatch(entry_for([], [VECTOR, VECTOR])((), (a, b))) == overlap
        assert not is_mismatch(entry_for([VECTOR, VECTOR])((a, b), None))


def test_ordinary_views_are_taken_as_out():
    entry, block = entry_for([], [ArraySlot(FLOAT32, 3)]), np.zeros((5, 7, 10), np.float32)
    cuts = [np.s_[:], np.s_[::-1], np.s_[::3], np.s_[1:2], np.s_[-2::-4], np.s_[:0]]
    views = [block[i, j, k] for i in cuts for j in cuts for k in cuts] + [block[:, None, 2]]
    for view in views:
        for out in view, view.transpose(1, 2, 0):
            assert entry((), out) is out


def test_an_out_that_overlaps_itself_is_never_taken():
    entries = {rank: entry_for([], [ArraySlot(FLOAT32, rank)]) for rank in (1, 2, 3)}
    overlapping = [view for view in random_views(1000, 4) if shares_a_byte(view)]
    assert len(overlapping) > 50
    assert all(is_mismatch(entries[view.ndim]((), view)) for view in overlapping)


def test_any_number_of_arguments():
    arrays, seen = tuple(vector(n % 5) for n in range(20_000)), []

    def on_run(arguments):
        seen.extend(described(arguments[at], 1) for at in range(len(arrays)))
        return 0

    assert entry_for([VECTOR] * len(arrays), on_run=on_run)(arrays, None).shape == (4,)
    assert seen == list(map(layout, arrays))


def test_the_gil_is_released_while_the_kernel_runs(fresh_process):
    source = """
        import numpy as np
        from vecdsl.lower.llvm.codegen import object_code
        from vecdsl.runtime.entry import Signature, bind
        from vecdsl.runtime.loader import Library
        from vecdsl.target import host

        source = '''
            declare i32 @PyGILState_Check()
            define i32 @vecdsl_shapes(ptr %arguments, ptr %extents) { ret i32 0 }
            define i32 @vecdsl_run(ptr %arguments, ptr %runtime) {
              %held = call i32 @PyGILState_Check()
              ret i32 %held
            }
        '''
        print(bind(Library(object_code(source, host())), Signature((), (), True), ())((), None))
    """
    assert fresh_process(source) == "()"


def test_the_entry_keeps_its_library_and_constants_alive():
    library, constant = forwarding_library(), np.arange(3)
    entry = bind(library, Signature((), (), True), (constant,))
    references = [weakref.ref(library), weakref.ref(constant)]
    del library, constant
    gc.collect()
    assert all(reference() is not None for reference in references)
    del entry
    assert all(reference() is None for reference in references)


@pytest.mark.parametrize("padding", [0, 200])
@pytest.mark.parametrize("status", [0, 1000])
def test_calls_leak_nothing(status, padding):
    slot = ArraySlot(np.dtype(np.float32, metadata={}), 1)
    entry = entry_for([VECTOR] + [None] * padding, [slot, slot], on_run=lambda arguments: status)
    x, out = vector(), (vector(), vector())
    arguments = (x, *[None] * padding)

    def counts_after(calls):
        for _ in range(calls):
            for given in None, out, (x, x):
                entry(arguments, given)
        return [sys.getrefcount(item) for item in (x, out, *out, arguments, slot.dtype)]

    before = counts_after(10)
    tracemalloc.start()
    after = counts_after(1000)
    grown, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert after == before
    assert grown < 8000


def test_a_second_process_generates_nothing(fresh_process):
    source = """
        from unittest import mock
        from vecdsl.runtime import native
        with mock.patch.object(native, "object_code", wraps=native.object_code) as generate:
            native.library()
        print(generate.call_count)
    """
    assert [fresh_process(source), fresh_process(source)] == ["1", "0"]


def test_layouts_agree_with_the_c_headers():
    python = Path(sysconfig.get_path("include"))
    if not (shutil.which("cc") and (python / "Python.h").exists()):
        pytest.skip("needs a C compiler and Python's headers")
    claims = [f"METH_FASTCALL == {entry_ir.METH_FASTCALL}"]
    for flag in "C_CONTIGUOUS", "F_CONTIGUOUS", "ALIGNED", "WRITEABLE":
        claims.append(f"NPY_ARRAY_{flag} == {getattr(entry_ir, flag)}")
    for name, struct, skipped in [
        ("PyObject", entry_ir.OBJECT, ()),
        ("PyMethodDef", entry_ir.METHOD, ()),
        ("PyArrayObject_fields", entry_ir.NDARRAY, entry_ir.OBJECT.fields),
    ]:
        kinds = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "ptr": ctypes.c_void_p}
        fields = [(field, kinds[str(kind)]) for field, kind in struct.fields.items()]
        ours = type(name, (ctypes.Structure,), {"_fields_": fields})
        for field in struct.fields.keys() - skipped:
            claims.append(f"offsetof({name}, {field}) == {getattr(ours, field).offset}")
            claims.append(f"sizeof((({name} *)0)->{field}) == {getattr(ours, field).size}")
    source = "#include <Python.h>\n#include <stddef.h>\n#include <numpy/ndarraytypes.h>\n"
    source += "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    command = ["cc", "-fsyntax-only", f"-I{python}", f"-I{np.get_include()}", "-xc", "-"]
    compiler = subprocess.run(command, input=source, capture_output=True, text=True)
    assert compiler.returncode == 0, compiler.stderr

    header = Path(np.get_include(), "numpy", "__multiarray_api.h").read_text()
    for name, place in native.NUMPY_FUNCTIONS.items():
        assert header.split(f"#define {name} ")[1].split("PyArray_API")[1].startswith(f"[{place}]")
