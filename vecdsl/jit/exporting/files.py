"""Export one kernel: its code, and a header beside it."""

import os
from dataclasses import replace

from vecdsl.jit.exporting.bundle import Bundle, machine_named
from vecdsl.jit.exporting.entries_ir import define_entries
from vecdsl.jit.exporting.header import header
from vecdsl.jit.exporting.interface import FUNCTIONS, interface_of
from vecdsl.jit.exporting.linking import Destination
from vecdsl.lower.variant import Variant
from vecdsl.schedule import Schedule


def export(
    variant: Variant,
    schedule: Schedule,
    path: str | os.PathLike[str],
    name: str | None,
    machine: str | None,
) -> None:
    """The code is for dense arrays, whatever layouts `variant` has."""
    variant, bundle = replace(variant, inputs={}, outputs={}), Bundle(machine_named(machine))
    interface = interface_of(variant, variant.algorithm.name if name is None else name)
    destination = Destination(path, bundle.machine)
    define_entries(bundle, interface, bundle.add(variant, schedule))
    destination.write(bundle.object_code([interface.symbol(each) for each in FUNCTIONS]))
    destination.path.with_suffix(".h").write_text(header(interface, bundle.machine), "ascii")
