"""Build the stand-in for NVIDIA's driver, and load it in place of the real one."""

import ctypes
import importlib.util
import os
import subprocess
import tempfile
from importlib import metadata
from pathlib import Path


def load_library():
    """From now on this process gets the stand-in when it asks for libcuda.so.1."""
    (header,) = (f for f in metadata.files("nvidia-cuda-runtime") if f.name == "cuda.h")
    source = Path(__file__).with_name("libcuda.c")
    with tempfile.TemporaryDirectory() as folder:
        rest, built = Path(folder, "rest.c"), Path(folder, "libcuda.so.1")
        rest.write_text("".join(map(_unsupported, _functions_that_pycuda_needs())))
        options = ["-shared", "-fPIC", "-O1", "-Wl,-soname,libcuda.so.1"]
        include = header.locate().parent
        subprocess.run(["gcc", *options, "-I", include, source, rest, "-o", built], check=True)
        library = ctypes.CDLL(str(built))
    os.register_at_fork(after_in_child=library.forget_process)
    return library


def _functions_that_pycuda_needs():
    (extension,) = Path(importlib.util.find_spec("pycuda").origin).parent.glob("_driver.*.so")
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", extension], text=True)
    return [word for word in listing.split() if word.startswith("cu")]


def _unsupported(name):
    return f"__attribute__((weak)) int {name}(void) {{ return 801; }}\n"
