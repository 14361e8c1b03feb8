"""`import vecdsl` loads only the errors, and its names are there all the same."""

import pytest

import vecdsl as vd


def test_import_loads_no_compiler(fresh_process):
    loaded = fresh_process("""
        import sys, vecdsl
        heavy = "vecdsl.", "llvmlite", "ml_dtypes", "numpy"
        print([name for name in sys.modules if name.startswith(heavy)])
    """)
    assert loaded == "['vecdsl.errors', 'vecdsl.forking']"


def test_every_name_can_be_imported(fresh_process):
    found = fresh_process("""
        from vecdsl import *
        print(kernel.__module__, profile.__name__, ShapeError.__name__, sum.__module__)
    """)
    assert found == "vecdsl.jit.kernel profile ShapeError vecdsl.lang.tracing.reductions"


@pytest.mark.parametrize("name", ["ops.relu", "profiling.Profile", "tuning.Record"])
def test_a_public_package_needs_no_import_of_its_own(fresh_process, name):
    assert fresh_process(f"import vecdsl; print(callable(vecdsl.{name}))") == "True"


def test_only_public_names_are_listed():
    assert dir(vd) == sorted([*vd.__all__, "errors", "ops", "profiling", "tuning"])


def test_unknown_name():
    with pytest.raises(AttributeError, match="module 'vecdsl' has no attribute 'kernal'"):
        _ = vd.kernal


def test_first_use_from_many_threads(fresh_process):
    found = fresh_process("""
        from concurrent.futures import ThreadPoolExecutor
        import vecdsl as vd
        names = "kernel", "tuning", "ops", "Schedule", "profile", "exp", "vjp"
        with ThreadPoolExecutor(len(names)) as pool:
            print(all(pool.map(lambda name: getattr(vd, name).__name__.endswith(name), names)))
    """)
    assert found == "True"


def test_ml_dtypes_waits_for_bfloat16(fresh_process):
    found = fresh_process("""
        import sys
        import vecdsl as vd
        vd.check(vd.kernel(lambda x: vd.exp(x).astype("float16")), [1.0, 2.0])
        print("ml_dtypes" in sys.modules)
        narrowed = vd.kernel(lambda x: x.astype("bfloat16"))
        print(narrowed([1.001]).dtype)
        narrowed.compile([1.001]).save("narrowed.vd")
    """)
    assert found.split() == ["False", "bfloat16"]
    assert fresh_process("import vecdsl; print(vecdsl.load('narrowed.vd')([1.001]))") == "[1]"
