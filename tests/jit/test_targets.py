import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, dense, dense_numpy, same, take
from vecdsl.jit.device_program import DeviceProgram
from vecdsl.jit.program import Program
from vecdsl.runtime import device_calls

EMULATOR = "cuda-emulator"
VERSION_2 = Path(__file__).with_name("kernel_version_2.vd")
TABLE = np.float32([1, 2, 3])


@vd.kernel
def scaled(x, a):
    return a * x


@vd.kernel
def mixed(x, unused, shift, flip):
    return vd.where(flip, -x, x) + TABLE, vd.func(shift, lambda i: i + shift)


def put(array):
    return vd.to_device(array, EMULATOR)


def tiled(target="cuda"):
    s = vd.Schedule(target)
    s["y"].gpu_tile(i=2, j=32) if target == "cuda" else s["y"].split("i", 3)
    return s


@pytest.fixture
def not_on_cpu(monkeypatch):
    monkeypatch.setattr(Program, "run", lambda *_: pytest.fail("it ran on the CPU"))


@pytest.mark.parametrize(
    "x",
    [
        data(4, 6),
        data(6, 4).T,
        data(4, 6)[::-1, ::-1],
        data(40, 6)[::10],
        np.broadcast_to(data(6), (4, 6)),
        data(4, 6).astype(">f4"),
        data(25)[1:].reshape(4, 6),
        data(0, 6),
    ],
)
def test_host_arrays_are_copied_over_and_back(x, not_on_cpu):
    result = scaled.on(EMULATOR)(x, 2.0)
    assert type(result) is np.ndarray
    same(result, np.float32(2) * x)


def test_scalars_constants_and_several_results(not_on_cpu):
    x = data(2, 3)
    for argument in (x, put(x), put(x)):
        for shift, flip in ((2, True), (3, False)):
            first, second = mixed.on(EMULATOR)(argument, None, shift, flip)
            same(np.asarray(first), (-x if flip else x) + TABLE)
            same(np.asarray(second), np.arange(shift, 2 * shift))


def test_the_arguments_decide_and_the_result_stays_with_them():
    x, w, b = data(5, 3), data(3, 7), data(7)
    for _ in range(2):
        result = dense(put(x), w, put(b))
        assert repr(result) == "<float32[5, 7] on cuda-emulator>"
        assert (result.ndim, result.size, result.target) == (2, 35, EMULATOR)
        same(result.numpy(), dense_numpy(x, w, b))
        assert type(dense(x, w, b)) is np.ndarray
    same(dense.on("cpu")(put(x), w, b), dense_numpy(x, w, b))
    same(dense.reference(put(x), w, b), dense_numpy(x, w, b))


def test_a_device_array_converts_as_numpys_does():
    zero, half = put(np.int8(0)), put(np.float16(2.5))
    assert (bool(zero), bool(half), int(half), float(half)) == (False, True, 2, 2.5)
    assert len(put(data(4, 6))) == 4
    with pytest.raises(ValueError, match="more than one element is ambiguous"):
        bool(put(data(2)))


def test_an_interrupt_between_launches_ends_the_call(monkeypatch):
    def interrupt(self, address):
        raise KeyboardInterrupt

    @vd.kernel
    def chain(x):
        for name in "abcdef":
            x = vd.func(x.shape, lambda i, x=x: x[x.shape[0] - 1 - i] + 1, name=name)
        return x

    s = vd.Schedule("cuda")
    for name in "abcdef":
        s[name].compute_root().gpu_tile(i=32)
    monkeypatch.setattr(device_calls._Services, "release", interrupt)
    with pytest.raises(KeyboardInterrupt):
        chain.with_schedule(s)(put(data(5)))


def test_warm_calls_take_a_shortcut(monkeypatch):
    x, shorter, out = put(data(4, 6)), put(data(2, 6)), put(data(4, 6))
    kernel, compiled = vd.kernel(lambda x, a=2.0: a * x), scaled.compile(x, 2.0)
    calls = [
        lambda: kernel(x, 2.0),
        lambda: kernel(shorter, 2.0),
        lambda: kernel(x),
        lambda: kernel(x, 3.0, out=out),
        lambda: compiled(x, 4.0),
    ]
    results = [call().numpy() for call in calls]
    monkeypatch.setattr(DeviceProgram, "run", lambda *_: pytest.fail("it went the long way"))
    for call, result in zip(calls, results, strict=True):
        same(call().numpy(), result)


def test_a_shortcut_takes_only_its_own_types():
    kernel = vd.kernel(lambda x, a: a * x)
    for dtype, a in ((np.int32, 1), (np.int32, True), (np.int32, 1.0), (np.float32, 1)):
        x = data(3).astype(dtype)
        same(kernel(put(x), a).numpy(), a * x)
    with pytest.raises(vd.DefinitionError, match="fit in int64"):
        kernel(put(x), 2**64 + 1)
    with pytest.raises(vd.DefinitionError, match="missing a required argument"):
        kernel(put(x))


def test_out_may_be_anywhere_and_overlap_an_input(not_on_cpu):
    x, reverse = data(300), vd.kernel(lambda x: x[::-1] + 0).on(EMULATOR)
    for out in (np.zeros(600, np.float32)[::-2], put(0 * x)):
        assert reverse(put(x), out=out) is out
        same(np.asarray(out), x[::-1])
    both = put(x)
    assert reverse(both, out=both) is both
    same(both.numpy(), x[::-1])


def test_a_device_array_as_out_chooses_its_device(not_on_cpu):
    out = put(data(4, 6))
    same(scaled(data(4, 6), 2.0, out=out).numpy(), 2 * data(4, 6))


def test_a_wrong_out_is_refused():
    x, pair = put(data(4, 6)), vd.kernel(lambda x: (x + 1, x + 2))
    scaled(x, 2.0, out=put(data(4, 6)))
    with pytest.raises(vd.ShapeError, match=r"has shape \(6, 4\), but must have \(4, 6\)"):
        scaled(x, 2.0, out=put(data(6, 4)))
    with pytest.raises(vd.ShapeError, match="has dtype int32, but must have float32"):
        scaled(x, 2.0, out=put(np.zeros((4, 6), np.int32)))
    with pytest.raises(vd.ShapeError, match="NumPy array or lie where the kernel runs"):
        scaled.on("cpu")(x, 2.0, out=x)
    with pytest.raises(vd.ShapeError, match="tuple of 2 arrays .* not one DeviceArray"):
        pair(x, out=x)
    out = put(data(4, 6))
    pair(x, out=(out, put(data(4, 6))))
    with pytest.raises(vd.ShapeError, match=r"`out\[0\]` and `out\[1\]` overlap"):
        pair(x, out=(out, out))


def test_errors_are_those_of_the_cpu():
    table = put(data(5))
    same(take(table, put(np.int32([4, 0]))).numpy(), data(5)[[4, 0]])
    with pytest.raises(vd.BoundsError, match=r"take\(table=float32\[5\], \w+=int32\[2\]\)"):
        take(table, put(np.int32([5, 0])))
    with pytest.raises(vd.ShapeError, match="columns"):
        dense.on(EMULATOR)(data(2, 3), data(4, 5), data(5))


def test_each_target_has_its_schedule():
    arguments = data(5, 3), data(3, 7), data(7)
    kernel = dense.with_schedule(tiled()).on(EMULATOR).with_schedule(tiled("cpu"))
    same(kernel(*arguments), dense_numpy(*arguments))
    for each in (kernel, kernel.on("cuda")):
        assert "gpu_tile(i=2, j=32)" in str(each.lower(*arguments).schedule)
    assert 'split("i", 3)' in str(kernel.on("cpu").lower(*arguments).schedule)


def test_gradients_and_checks_keep_the_target(not_on_cpu):
    square, x = vd.kernel(lambda x: (x * x).sum()), data(3)
    same(vd.grad(square.on(EMULATOR))(x), 2 * x)
    vd.check(square, put(x))
    vd.check_grad(square, put(x))


@pytest.mark.parametrize("clone", [lambda k: pickle.loads(pickle.dumps(k)), copy.deepcopy])
def test_a_copy_keeps_the_target(clone, not_on_cpu):
    x = data(4, 6)
    same(clone(scaled.on(EMULATOR))(x, 2.0), 2 * x)
    same(clone(scaled.on(EMULATOR).compile(x, 2.0))(x, 2.0), 2 * x)
    same(clone(put(x)).numpy(), x)


def test_version_2_opens(not_on_cpu, tmp_path):
    loaded, arguments = vd.load(VERSION_2), (data(5, 3), data(3, 7), data(7))
    same(loaded(*arguments), dense_numpy(*arguments))
    same(loaded(*map(put, arguments)).numpy(), dense_numpy(*arguments))
    assert "gpu_tile(i=2, j=32)" in str(loaded.schedule)
    loaded.save(tmp_path / "again.vd")
    assert (tmp_path / "again.vd").read_bytes() == VERSION_2.read_bytes()


def test_a_kernel_for_the_cpu_is_saved_in_version_1(tmp_path):
    scaled.compile(data(3), 2.0).save(tmp_path / "cpu.vd")
    file = json.loads((tmp_path / "cpu.vd").read_bytes())
    assert (file["version"], set(file["kernel"])) == (1, {"algorithm", "schedule", "extents"})


def test_lowering_and_saving_need_no_gpu(fresh_process):
    printed = fresh_process("""
        import sys
        sys.modules["pycuda"] = None
        import vecdsl as vd
        from example_kernels import data, dense

        arguments = data(5, 3), data(3, 7), data(7)
        lowered = dense.on("cuda").lower(*arguments)
        assert "__global__" in lowered.source and ".target sm_90" in lowered.assembly
        assert all(each.name in lowered.source and each.registers for each in lowered.resources)
        assert lowered.resources and not dense.lower(*arguments).resources
        dense.on("cuda").compile(*arguments).save("dense.vd")
        loaded = vd.load("dense.vd")
        assert loaded.resources == lowered.resources
        try:
            loaded(*arguments)
        except vd.TargetError as error:
            print(error)
    """)
    assert "Install" in printed


def test_another_process_finds_the_code_on_disk(fresh_process):
    source = """
        import vecdsl as vd
        print(vd.kernel(lambda x: x + 1).on("cuda-emulator")([1, 2]), *vd.cache_info())
    """
    assert [fresh_process(source) for _ in range(2)] == ["[2 3] 1 0", "[2 3] 0 1"]


@pytest.mark.parametrize("x", [data(2, 3), data(0), np.array(True)])
def test_dlpack_gives_a_copy_to_a_consumer_on_the_cpu(x):
    same(np.from_dlpack(put(x), device="cpu"), x)
    with pytest.raises(BufferError, match="only as a copy"):
        np.from_dlpack(put(x), device="cpu", copy=False)


def test_an_array_on_the_emulator_is_not_offered_to_cuda_libraries():
    x = put(data(3))
    assert not hasattr(x, "__cuda_array_interface__")
    with pytest.raises(BufferError, match="emulator cannot be shared"):
        x.__dlpack__()
    with pytest.raises(vd.TargetError, match="the CPU takes NumPy arrays"):
        vd.to_device(x, "cpu")
