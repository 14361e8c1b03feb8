import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from hypothesis.internal.constants_ast import Constants

TESTS = Path(__file__).parent


def pytest_collection_finish():
    """The compiler makes many objects, and each full collection would go through TensorFlow's."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keep the tests out of the user's disk cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VECDSL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _same_examples(monkeypatch):
    """Hypothesis also draws the literals of whichever of our modules other tests have imported."""
    monkeypatch.setattr("hypothesis.internal.conjecture.providers._get_local_constants", Constants)


@pytest.fixture
def fresh_process(tmp_path):
    """Run source in a new interpreter and give what it printed, stripped.

    Other keywords set environment variables. A test's processes share a working directory and a
    disk cache that starts empty, and can import the modules in `tests/`.
    """

    def run(source, timeout=120, **variables):
        defaults = {
            "VECDSL_CACHE_DIR": str(tmp_path / "cache"),
            "PYTHONPATH": os.pathsep.join([str(TESTS.parent), str(TESTS)]),
        }
        process = subprocess.run(
            [sys.executable, "-X", "faulthandler", "-c", textwrap.dedent(source)],
            cwd=tmp_path,
            env=os.environ | defaults | variables,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
        if process.returncode:
            pytest.fail(f"exit status {process.returncode}\n{process.stdout}\n{process.stderr}")
        return process.stdout.strip()

    return run
