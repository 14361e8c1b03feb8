"""Optimize LLVM IR and turn it into machine code.

The IR arrives vectorized and unrolled as its schedule says, so LLVM is only asked to clean up:
its own vectorizers and its unroller stay off.
"""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from vecdsl.target import Machine


def object_code(source: str, machine: Machine, *, quick: bool = False) -> bytes:
    """A position-independent ELF object for `machine`.

    `quick` only moves variables into registers and merges blocks, for code with no hot loops.
    """
    with _optimized(source, machine, quick) as (module, target):
        return bytes(target.emit_object(module))


def assembly(source: str, machine: Machine) -> str:
    """The text of what `object_code` gives."""
    with _optimized(source, machine, quick=False) as (module, target):
        return str(target.emit_assembly(module))


@contextmanager
def _optimized(
    source: str, machine: Machine, quick: bool
) -> Iterator[tuple[llvm.ModuleRef, llvm.TargetMachine]]:
    # A context keeps each type and constant that it has seen, so every module gets its own.
    with (
        _target_machine(machine) as target,
        target.target_data as layout,
        llvm.create_context() as context,
        llvm.parse_assembly(_retargeted(source, machine.triple, str(layout)), context) as module,
    ):
        module.verify()
        _optimize(module, target, quick)
        yield module, target


def _retargeted(source: str, triple: str, layout: str) -> str:
    """Set the target in the text, since the parser takes default alignments from the layout."""
    header = f'target triple = "{triple}" target datalayout = "{layout}" '
    return header + re.sub(r'^target (triple|datalayout) = ".*"', "", source, flags=re.MULTILINE)


def _optimize(module: llvm.ModuleRef, target: llvm.TargetMachine, quick: bool) -> None:
    with llvm.create_pipeline_tuning_options(speed_level=2) as options:
        options.loop_vectorization = options.slp_vectorization = False
        options.loop_unrolling = options.loop_interleaving = False
        with llvm.create_pass_builder(target, options) as builder:
            passes = _quick_passes() if quick else builder.getModulePassManager()
            try:
                with _without_shuffles_to_identity():
                    passes.run(module, builder)
            finally:
                # `close` finds an empty `_dispose` first and leaks; a second `run` aborts.
                NewPassManager._dispose(passes)
                passes.detach()


@contextmanager
def _without_shuffles_to_identity() -> Iterator[None]:
    """LLVM 22's VectorCombine can take a repeated lane for its whole vector, between transposes.

    That fold gives up at once if it may scan nothing. The option belongs to the process, so it is
    changed only under llvmlite's lock, and numba finds the default.
    """
    with llvm.ffi.lib._lock:
        llvm.set_option("vecdsl", "-vector-combine-max-scan-instrs=0")
        try:
            yield
        finally:
            llvm.set_option("vecdsl", "-vector-combine-max-scan-instrs=30")


def _quick_passes() -> llvm.ModulePassManager:
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    return passes


def _target_machine(machine: Machine) -> llvm.TargetMachine:
    _initialize_targets()
    features = machine.features
    if machine.vector_bytes == 64:
        # LLVM's tuning for Intel CPUs would split some 512-bit operations in two.
        features += ",-prefer-256-bit"
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _initialize_targets() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
