"""The display of each kind of object."""

from vecdsl.display.algorithms import kernel_display
from vecdsl.display.listings import listing
from vecdsl.display.loops import nest_display
from vecdsl.display.markup import Display
from vecdsl.jit.compiled import Compiled
from vecdsl.jit.kernel import Kernel
from vecdsl.jit.lowered import Lowered
from vecdsl.showing import Listing, Shown


def display_of(thing: Shown) -> Display:
    """A schedule and the result of tuning are the Python code that they print as."""
    match thing:
        case Kernel():
            return kernel_display(thing._definition)
        case Lowered():
            return nest_display(thing)
        case Compiled():
            return nest_display(thing._lowered())
        case Listing():
            return listing(thing, thing.language)
    return listing(repr(thing), "python")
