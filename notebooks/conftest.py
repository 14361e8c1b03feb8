"""`pytest --nbmake notebooks` runs each notebook. Its tests take no fixtures, so this is a hook."""

import tempfile

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Keep a notebook out of the user's disk cache and tuning records."""
    if item.path.suffix != ".ipynb":
        return (yield)
    with tempfile.TemporaryDirectory() as cache, pytest.MonkeyPatch.context() as patch:
        patch.setenv("VECDSL_CACHE_DIR", cache)
        return (yield)
