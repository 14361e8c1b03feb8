"""A fixture that keeps a test's tuners away from all others, and ways to watch processes."""

import compileall
import functools
import os
import shutil
import sys
import tempfile
import time

import psutil
import pytest

import vecdsl


@pytest.fixture(autouse=True)
def apart(tmp_path, tmp_path_factory, monkeypatch):
    """Its own records, its own turns at timing, and limits that a busy machine can keep."""
    monkeypatch.setenv("VECDSL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.delenv("VECDSL_USE_RECORDS", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr("vecdsl.tuning.search._COMPILING_SECONDS", 60)
    monkeypatch.setattr("vecdsl.tuning.races._GRACE_SECONDS", 30)
    # The rest only saves time.
    if sys.dont_write_bytecode:
        monkeypatch.syspath_prepend(folder := _precompiled(tmp_path_factory.getbasetemp()))
        monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setattr("vecdsl.tuning.search._MOST_REPEATS", 30)
    monkeypatch.setattr("vecdsl.tuning.run._MOST_FINALS_SECONDS", 0.1)


@functools.cache
def _precompiled(parent):
    """A folder with a copy of vecdsl, which each new process would otherwise compile again."""
    folder = parent / "precompiled"
    compileall.compile_dir(shutil.copytree(vecdsl.__path__[0], folder / "vecdsl"), quiet=1)
    return folder


def sandboxes(parent=None):
    """Those that descend from the process `parent`, which by default is this one."""
    found = []
    for each in psutil.Process(parent or os.getpid()).children(recursive=True):
        try:
            if "vecdsl.tuning.sandbox" in " ".join(each.cmdline()):
                found.append(each)
        except psutil.NoSuchProcess:
            continue
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition, seconds=90):
    """Its first true value."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "it never came to pass"
        time.sleep(0.02)
    return value
