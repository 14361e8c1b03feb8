"""A GPU on the CPU: it runs CUDA C as it stands, and finds the faults that a GPU lets pass.

g++ compiles the text behind `native/shim.h`, with a call before each access to memory. The runtime
in `native` answers those calls, and runs each CUDA thread as a fiber.
"""

from vecdsl.runtime.emulator.device import emulator

__all__ = ["emulator"]
