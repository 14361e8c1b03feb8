"""Who runs a workload, and in which forms. Only the contender's own library is imported."""

import importlib
import importlib.util
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from unittest import mock

from benchmarks.cpu.sets import ALL, PACKAGE_OF
from benchmarks.runner import Runner
from benchmarks.workload import Array, Function

OURS, BY_HAND = "vecdsl", "vecdsl by hand"
# The library of each peer.
PEERS = {
    "numpy": "numpy",
    "tf.function": "tensorflow",
    "jax": "jax",
    "torch": "torch",
    "torch.compile": "torch",
    "numba": "numba",
    "halide": "halide",
}
PLAIN, ROUGH = "", "fast_exp"


def is_installed(peer: str) -> bool:
    return importlib.util.find_spec(PEERS[peer]) is not None


def forms(name: str, contender: str, arguments: Sequence[Array]) -> dict[str, Callable[[], Runner]]:
    """What makes each form. There is none if the contender has no sensible one."""
    workload = ALL[name]
    if contender == OURS:
        return {PLAIN: lambda: Runner(workload.kernel)}
    if contender == BY_HAND:
        scheduled = lambda schedule: Runner(workload.kernel.with_schedule(schedule()))
        return {form: partial(scheduled, each) for form, each in workload.hand.items()}
    formulas = _formulas(name, PEERS[contender])
    return {form: partial(_runner, contender, each, arguments) for form, each in formulas.items()}


def rough_forms(name: str, contender: str, arguments: Sequence[Array]) -> dict[str, Runner]:
    """Halide's forms that use `exp`, with `fast_exp` in its place. They may be too inexact."""
    found = {}
    for form, make in forms(name, contender, arguments).items() if contender == "halide" else ():
        library = importlib.import_module("halide")
        with mock.patch.object(library, "exp", wraps=library.fast_exp) as exp:
            runner = make()
        if exp.called:
            found[f"{form} {ROUGH}".strip()] = runner
    return found


def _formulas(name: str, library: str) -> dict[str, Function]:
    found = {PLAIN: ALL[name].formula} if library == "numpy" else {}
    module = f"{PACKAGE_OF[name]}.in_{library}"
    if importlib.util.find_spec(module):
        for key, formula in importlib.import_module(module).FORMULAS.items():
            workload, _, form = key.partition(": ")
            if workload == name:
                found[form] = formula
    return found


def _runner(peer: str, formula: Function, arguments: Sequence[Array]) -> Runner:
    match peer:
        case "numpy" | "numba":
            return Runner(formula)
        case "halide":
            return Runner(formula(*arguments))
        case "torch.compile":
            return _adapter(peer).runner(formula, compiled=True)
        case _:
            return _adapter(peer).runner(formula)


def _adapter(peer: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.peers.in_{PEERS[peer]}")
