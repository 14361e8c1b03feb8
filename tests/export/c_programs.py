"""Build and run C programs that call exported kernels: here, or for aarch64 under qemu-user."""

import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

CROSS = "aarch64-linux-gnu-gcc"
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic")

needs_qemu = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which(CROSS)),
    reason=f"it needs qemu-aarch64 and {CROSS}, which `make aarch64` installs on Debian",
)
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs code for x86-64")

PRELUDE = """
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(c) do { if (!(c)) { printf("line %d: %s\\n", __LINE__, #c); exit(1); } } while (0)
"""

_FILES = """
static void *input(const char *path, size_t size) {
    void *data = malloc(size);
    FILE *file = fopen(path, "rb");
    CHECK(fread(data, 1, size, file) == size);
    fclose(file);
    return data;
}

static void output(const char *path, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    CHECK(fwrite(data, 1, size, file) == size);
    fclose(file);
}
"""


def output_of(*command, directory):
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, f"{command}\n{process.stdout}\n{process.stderr}"
    return process.stdout


def run_c(directory, source, *arguments, compiler="gcc"):
    """What the program prints. `arguments` are the compiler's, such as objects to link."""
    name, standard = ("main.cc", "c++11") if compiler == "g++" else ("main.c", "c99")
    Path(directory, name).write_text(PRELUDE + source)
    options = f"-std={standard}", *STRICT, "-Wl,-rpath,$ORIGIN", "-pthread"
    output_of(compiler, *options, name, *arguments, "-lm", "-o", "main", directory=directory)
    if compiler != CROSS:
        return output_of("./main", directory=directory)
    libc = output_of(CROSS, "-print-file-name=libc.so.6", directory=directory).strip()
    root = Path(libc).resolve().parents[1]
    return output_of("qemu-aarch64", "-L", root, "./main", directory=directory)


def results_in_c(directory, calls, machine=None, suffix=".o"):
    """For each `(compiled, arguments)`, its results from one C program, on 3 threads, and its own.

    The program also checks the shapes that it is told against those of the latter.
    """
    includes, blocks, wanted = [], [], []
    for number, (compiled, arguments) in enumerate(calls):
        name, results = f"k{number}", compiled(*arguments)
        wanted.append(results if isinstance(results, tuple) else (results,))
        compiled.export(directory / f"{name}{suffix}", name=name, machine=machine)
        includes.append(f'#include "{name}.h"\n')
        blocks.append(_call(directory, name, arguments, wanted[-1]))
    main = f"""
        int main(void) {{
            vecdsl_threads *threads = k0_threads_new(3);
            {"".join(blocks)}
            k0_threads_free(threads);
            return 0;
        }}
    """
    files = [f"k{number}{suffix}" for number in range(len(calls))]
    compiler = CROSS if machine == "neon" else "gcc"
    run_c(directory, "".join(includes) + _FILES + main, *files, compiler=compiler)
    return [
        (np.fromfile(directory / f"k{number}.out{at}", want.dtype).reshape(want.shape), want)
        for number, results in enumerate(wanted)
        for at, want in enumerate(results)
    ]


def _call(directory, name, arguments, results):
    before, after, to_shapes, to_run = [], [], [], []
    for at, value in enumerate(arguments):
        if isinstance(value, np.ndarray):
            (directory / f"{name}.in{at}").write_bytes(value.tobytes())
            shape = [_numbers(value.shape)] if value.ndim else []
            to_shapes += shape
            to_run += [f'input("{name}.in{at}", {value.nbytes})', *shape]
        elif value is not None:
            to_shapes.append(repr(value).lower())
            to_run.append(to_shapes[-1])
    for at, result in enumerate(results):
        before.append(f"void *out{at} = malloc({result.nbytes});")
        after.append(f'output("{name}.out{at}", out{at}, {result.nbytes});')
        to_run.append(f"out{at}")
        if result.ndim:
            before.append(f"int64_t shape{at}[{result.ndim}];")
            after.append(
                f"CHECK(!memcmp(shape{at}, ({_numbers(result.shape)}), sizeof shape{at}));"
            )
            to_shapes.append(f"shape{at}")
            to_run.append(f"shape{at}")
    return f"""{{
        {" ".join(before)}
        CHECK({name}_shapes({", ".join(to_shapes)}) == VECDSL_OK);
        CHECK({name}_run({", ".join(to_run)}, threads) == VECDSL_OK);
        {" ".join(after)}
    }}"""


def _numbers(values):
    return f"(const int64_t[]){{{', '.join(map(str, values))}}}"
