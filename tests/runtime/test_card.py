"""The real pycuda against a stand-in driver, which must stay out of the other tests' process."""

import importlib.util
from pathlib import Path

import pytest

CASES = Path(__file__).parents[1] / "stand_in" / "cases.py"

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("pycuda"), reason="needs pycuda, which `make test` builds"
)


def test_the_cases(fresh_process):
    fresh_process(f"""
        import pytest
        raise SystemExit(pytest.main(["-q", "-p", "no:cacheprovider", {str(CASES)!r}]))
    """)


@pytest.mark.parametrize(
    "setup, message",
    [
        (
            "ctypes.CDLL = lambda name, load=ctypes.CDLL: load(name.replace('cuda', 'missing'))",
            "there is no CUDA driver.*\n  Install NVIDIA's driver",
        ),
        (
            "import stand_in.driver; sys.modules['pycuda'] = None",
            r"needs pycuda.*\n  Install it with `pip install 'vecdsl\[cuda\]'`",
        ),
        (
            "from stand_in.driver import DRIVER; DRIVER.set_cards(0)",
            "CUDA finds no GPU: .*no CUDA-capable device.*\n  Check `nvidia-smi`",
        ),
    ],
)
def test_what_is_missing_is_named(fresh_process, setup, message):
    fresh_process(f"""
        import ctypes, sys, pytest, vecdsl as vd
        {setup}
        with pytest.raises(vd.TargetError, match={message!r}):
            vd.kernel(lambda x: x + 1).on("cuda")([1])
    """)


def test_a_fork_and_the_exit_are_quiet(fresh_process):
    """pycuda warns or aborts when it cannot reach a context, and here a dead thread made it."""
    printed = fresh_process("""
        import gc, os, threading
        import stand_in.driver, vecdsl as vd

        os.dup2(1, 2)
        kernel, results = vd.kernel(lambda x: x + 1), []
        thread = threading.Thread(target=lambda: results.append(kernel(vd.to_device([1]))))
        thread.start()
        thread.join()
        if os.fork() == 0:
            try:
                kernel(results[0])
            except vd.TargetError as error:
                print(str(error).partition(": ")[2].splitlines()[0], flush=True)
            del kernel, results
            gc.collect()
            os._exit(0)
        print(os.wait()[1], results[0].numpy())
    """)
    assert printed.splitlines() == ["CUDA cannot be used after a fork.", "0 [2]"]
