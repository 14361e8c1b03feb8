"""Kernels as object files and shared libraries, which run with no Python and no LLVM."""
