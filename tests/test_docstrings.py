"""Every public name has a docstring, and so has each public method and property of a class."""

import importlib
import inspect
from dataclasses import dataclass
from functools import cached_property

import pytest

import vecdsl as vd


def has_docstring(value):
    text = (value.__doc__ or "").strip()
    # A dataclass or a named tuple is given its signature, and an instance shows its class's.
    is_made_up = inspect.isclass(value) and text.startswith(f"{value.__name__}(")
    return bool(text) and not is_made_up and value.__doc__ != type(value).__doc__


def undocumented(name, value):
    missing = [] if has_docstring(value) else [name]
    if inspect.isclass(value):
        package = value.__module__.partition(".")[0]
        own = [each for each in value.__mro__ if each.__module__.partition(".")[0] == package]
        for member in sorted({key for each in own for key in vars(each) if key[0] != "_"}):
            found = getattr(value, member, None)
            is_code = inspect.isroutine(found) or isinstance(found, property | cached_property)
            if is_code and not (found.__doc__ or "").strip():
                missing.append(f"{name}.{member}")
    return missing


@pytest.mark.parametrize("name", ["", ".ops", ".profiling", ".tf", ".tuning"])
def test_public_names(name):
    if name == ".tf":
        pytest.importorskip("tensorflow", reason="needs the `tf` extra")
    module = importlib.import_module(f"vecdsl{name}")
    assert module.__doc__
    assert not [each for key in module.__all__ for each in undocumented(key, getattr(module, key))]


def test_directives():
    assert not undocumented("s[stage]", type(vd.Schedule()["f"]))


def test_missing_docstrings_are_noticed():
    @dataclass
    class Point:
        x: int

        @property
        def size(self):
            return abs(self.x)

    assert [each.rpartition(".")[2] for each in undocumented("Point", Point)] == ["Point", "size"]
    assert undocumented("double", vd.kernel(lambda x: 2 * x)) == ["double"]
