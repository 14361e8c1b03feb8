"""Exported kernels, called from C and C++ on this machine."""

import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import vecdsl as vd
from example_kernels import data, dense, same, take
from export.c_programs import needs_x86, output_of, results_in_c, run_c
from vecdsl import target

F32, TAPS = np.float32, np.array([1, -2, 4], np.float32)


@vd.kernel
def filtered(x, gain, count, negate, unused):
    taps, wide = vd.asarray(TAPS), vd.extend(x)

    @vd.func(count)
    def y(i):
        return gain * vd.sum(3, lambda k: taps[k] * wide[i + k])

    return vd.where(negate, -y, y), x.sum()


@vd.kernel
def salted(table, at, seed):
    return vd.func(at.shape, lambda i: table[at[i]] + seed, name="picked")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A directory with `dense`, which has a parallel loop, and `take`, as both kinds of file."""
    directory, schedule = tmp_path_factory.mktemp("built"), vd.Schedule()
    schedule["y"].parallel("i")
    specs = vd.Spec((None, 2), F32), vd.Spec((None, 3), F32), vd.Spec((3,), F32)
    layer = dense.with_schedule(schedule).compile(*specs)
    layer.export(directory / "dense.o")
    layer.export(directory / "libdense.so")
    take.compile(vd.Spec((None,), F32), vd.Spec((None,), np.int32)).export(directory / "take.o")
    return directory


DENSE = """
    #include "dense.h"
    enum { ROWS = 1000 };
    static float x[ROWS * 2], y[ROWS * 3], w[] = {1, 2, 3, 4, 5, 6}, b[] = {1, 0, -1};
    static int64_t xs[] = {ROWS, 2}, ws[] = {2, 3}, bs[] = {3}, ys[] = {ROWS, 3};

    static void check(vecdsl_threads *threads) {
        for (int i = 0; i < ROWS; i++) x[2 * i] = (float)i, x[2 * i + 1] = 1;
        memset(y, 0, sizeof y);
        CHECK(dense_run(x, xs, w, ws, b, bs, y, ys, threads) == VECDSL_OK);
        for (int i = 0; i < ROWS; i++) CHECK(y[3 * i] == i + 5 && y[3 * i + 2] == 3 * i + 5);
    }
"""


def test_results_are_those_of_a_call(tmp_path):
    smooth = filtered.compile(vd.Spec((None,), F32), 1.0, 1, False, None)
    matrices = data(7, 5), np.asfortranarray(data(5, 19)), data(19)
    halves = data(37, dtype=np.float16), data(37, dtype=ml_dtypes.bfloat16), np.array(True)
    choose = vd.kernel(lambda a, b, c: (vd.where(c, a, -a), b * 2, a > 0))
    large = data(5, dtype=np.int64), np.array([4, 0], np.int32), 2**40 + 3
    calls = [
        (dense.compile(*matrices), matrices),
        (smooth, (data(41), 0.5, 50, True, None)),
        (smooth, (data(0), 2.0, 0, False, None)),
        (choose.compile(*halves), halves),
        (salted.compile(*large[:2], 1), large),
    ]
    for got, want in results_in_c(tmp_path, calls):
        same(got, want)


@needs_x86
@pytest.mark.parametrize("machine", ["avx2", "avx512"])
def test_named_machine(machine, tmp_path):
    arrays = data(9, 33), data(33, 70), data(70)
    dense.compile(*arrays).export(tmp_path / "k.o", machine=machine)
    code = output_of("objdump", "--disassemble", "k.o", directory=tmp_path)
    assert ("%zmm" in code, "%ymm" in code or "%zmm" in code) == (machine == "avx512", True)
    if target.MACHINES[machine].enabled_features <= target.host().enabled_features:
        ((got, want),) = results_in_c(tmp_path, [(dense.compile(*arrays), arrays)], machine, ".so")
        same(got, want)


def test_a_loaded_kernel_exports_with_no_tools(tmp_path, monkeypatch):
    take.compile(data(4), vd.Spec((None,), np.int32)).save(tmp_path / "take.vd")
    loaded = vd.load(tmp_path / "take.vd")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        loaded.export(tmp_path / "take.o")
        with pytest.raises(vd.TargetError, match=r"(?s)needs a linker.* ld, .*an object file"):
            loaded.export(tmp_path / "take.so")
    assert sorted(os.listdir(tmp_path)) == ["take.h", "take.o", "take.vd"]
    assert "table: float32[4]\n     at: int32[?]\n" in (tmp_path / "take.h").read_text()


def test_a_linker_that_fails_is_quoted(tmp_path, monkeypatch):
    (tmp_path / "ld").write_text("#!/bin/sh\necho out of inodes >&2; exit 1\n")
    (tmp_path / "ld").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(vd.TargetError, match="ld failed: out of inodes"):
        take.compile(data(4), np.zeros(2, np.int32)).export(tmp_path / "take.so")
    assert os.listdir(tmp_path) == ["ld"]


@pytest.mark.parametrize("compiler", ["gcc", "g++"])
def test_statuses_and_their_messages(built, compiler):
    main = """
        #include "take.h"
        #include "dense.h"
        #define SAY(call, status) CHECK((call) == (status)); puts(dense_message(status))
        int main(void) {
            int64_t few[] = {1, 3}, negative[] = {-1, 2}, found[2] = {7, 7};
            int64_t huge[] = {INT64_MAX / 4, 2}, none[] = {0, 2}, two[] = {2};
            int32_t at[] = {1, 2};
            check(NULL);
            SAY(dense_run(x, few, w, ws, b, bs, y, ys, NULL), VECDSL_WRONG_INPUT);
            SAY(dense_run(x, xs, w, ws, b, bs, y, few, NULL), VECDSL_WRONG_OUTPUT);
            SAY(dense_shapes(xs, few, bs, found), VECDSL_FIRST_FAILURE);
            CHECK(found[0] == 7);
            SAY(dense_shapes(negative, ws, bs, found), VECDSL_BAD_SHAPE);
            CHECK(dense_run(x, huge, w, ws, b, bs, y, ys, NULL) == VECDSL_BAD_SHAPE);
            SAY(dense_run(NULL, xs, w, ws, b, bs, y, ys, NULL), VECDSL_BAD_POINTER);
            CHECK(dense_shapes(xs, ws, bs, NULL) == VECDSL_BAD_POINTER);
            float *odd = (float *)((char *)b + 1);
            CHECK(dense_run(x, xs, w, ws, odd, bs, y, ys, NULL) == VECDSL_BAD_POINTER);
            SAY(dense_run(x, xs, w, ws, y + 3 * ROWS - 1, bs, y, ys, NULL), VECDSL_OVERLAP);
            CHECK(dense_shapes(none, ws, bs, found) == VECDSL_OK && found[0] == 0);
            CHECK(dense_run(NULL, none, w, ws, b, bs, NULL, found, NULL) == VECDSL_OK);
            puts(take_message(take_run(x, two, at, two, x + 2, two, NULL)));
            puts(take_message(1000));
            CHECK(VECDSL_INTERFACE_VERSION == 1 && VECDSL_OVERLAP == -3 && VECDSL_NO_MEMORY == 3);
            return 0;
        }
    """
    lines = run_c(built, DENSE + main, "dense.o", "take.o", compiler=compiler).splitlines()
    causes = "exported for", "result's shape", "must match w's rows", "negative", "null", "shares"
    for cause, line in zip(causes, lines, strict=False):
        assert cause in line
    assert lines[2].startswith("example_kernels.py:")
    assert lines[6].startswith("example_kernels.py:")
    assert "'taken'" in lines[6]
    assert lines[-1] == "this is not one of the kernel's statuses."


def test_each_variant_has_its_own_messages(tmp_path):
    salted.compile(data(2, dtype=np.int64), np.zeros(1, np.int32), 1).export(tmp_path / "k.o")
    main = """
        #include "k.h"
        int main(void) {
            int64_t table[2] = {0}, out[1], one[] = {1}, two[] = {2};
            int32_t at[] = {2};
            puts(salted_message(salted_run(table, two, at, one, 1, out, one, NULL)));
            puts(salted_message(salted_run(table, two, at, one, INT64_MIN, out, one, NULL)));
            return 0;
        }
    """
    assert run_c(tmp_path, main, "k.o").count("'picked'") == 2


def test_threads(built):
    main = """
        #include <dirent.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "take.h"

        /* A thread that has been joined may still be listed for a moment. */
        static void await_threads(int count) {
            for (int found = -1; found != count + 2; usleep(1000)) {
                DIR *tasks = opendir("/proc/self/task");
                for (found = 0; readdir(tasks); found++) {}
                closedir(tasks);
            }
        }

        static int64_t iterations;
        static int32_t backwards(vecdsl_threads *self, vecdsl_task task, void *closure, int64_t n) {
            (void)self;
            for (iterations = n; n--;) CHECK(task(closure, n, n + 1) == VECDSL_OK);
            return VECDSL_OK;
        }

        int main(void) {
            vecdsl_threads own = {backwards};
            int status;
            alarm(20);
            check(NULL);
            check(&own);
            CHECK(iterations == ROWS);
            await_threads(1);
            for (int count = 0; count < 6; count++) {
                vecdsl_threads *threads = take_threads_new(count);
                await_threads(count ? count : CPUS);
                for (int call = 0; call < 20; call++) check(threads);
                if (!fork()) {
                    check(threads);
                    take_threads_free(threads);
                    _exit(0);
                }
                CHECK(wait(&status) > 0 && status == 0);
                take_threads_free(threads);
                await_threads(1);
            }
            take_threads_free(NULL);
            puts("done");
            return 0;
        }
    """
    options = "-D_DEFAULT_SOURCE", f"-DCPUS={len(os.sched_getaffinity(0))}"
    assert run_c(built, DENSE + main, *options, "dense.o", "take.o") == "done\n"


@needs_x86
def test_denormals_are_kept_and_the_callers_mode_is_restored(built):
    main = """
        #include <xmmintrin.h>
        int main(void) {
            const unsigned flushing = 0x8040;
            float tiny[] = {1e-40f, 0}, zeros[3] = {0};
            int64_t row[] = {1, 2}, result[] = {1, 3};
            check(NULL);
            _mm_setcsr(_mm_getcsr() | flushing);
            CHECK(dense_run(tiny, row, w, ws, zeros, bs, y, result, NULL) == VECDSL_OK);
            printf("%d %d", !memcmp(y, tiny, 4), (_mm_getcsr() & flushing) == flushing);
            return 0;
        }
    """
    assert run_c(built, DENSE + main, "dense.o") == "1 1"


def test_only_the_headers_names_are_defined(built):
    listed = output_of("nm", "--extern-only", "--defined-only", "dense.o", directory=built)
    strong = {name for _, kind, name in map(str.split, listed.splitlines()) if kind != "V"}
    functions = "shapes", "run", "message", "threads_new", "threads_free"
    assert strong == {f"dense_{each}" for each in functions}


def test_a_library_needs_only_the_c_library_and_can_be_unloaded(built):
    dynamic = output_of("readelf", "--dynamic", "libdense.so", directory=built).splitlines()
    needed = {line.split()[-1] for line in dynamic if "NEEDED" in line}
    assert needed == {"[libm.so.6]", "[libpthread.so.0]", "[libc.so.6]"}
    main = """
        #include <dlfcn.h>
        #include "libdense.h"
        int main(void) {
            vecdsl_threads *(*create)(int64_t);
            void (*destroy)(vecdsl_threads *);
            for (int round = 0; round < 20; round++) {
                void *library = dlopen("./libdense.so", RTLD_NOW);
                CHECK(library);
                *(void **)&create = dlsym(library, "dense_threads_new");
                *(void **)&destroy = dlsym(library, "dense_threads_free");
                destroy(create(4));
                dlclose(library);
            }
            printf("%d", !dlopen("./libdense.so", RTLD_NOW | RTLD_NOLOAD));
            return 0;
        }
    """
    assert run_c(built, main, "-ldl") == "1"


def test_headers_of_different_versions_do_not_mix(built, tmp_path):
    shutil.copy(built / "dense.h", tmp_path)
    source = '#define VECDSL_INTERFACE_VERSION 2\n#include "dense.h"\n'
    with pytest.raises(AssertionError, match="different versions of vecdsl's C interface"):
        run_c(tmp_path, source)


def test_a_users_text_stays_text(tmp_path):
    message = '*/ "%s" \\ \n#error é \0 \ud800'

    def awkward(int, errno, out, größe, *rest):
        vd.require(int.shape[0] > 1, message)
        return int + errno + out + größe + rest[0]

    awkward.__name__ = "*/ #error"
    spec = vd.Spec((None,), F32)
    compiled = vd.kernel(awkward).compile(spec, 1.0, 1.0, 1.0, 1.0)
    with pytest.raises(vd.DefinitionError, match=r"'\*/ #error' cannot name C .*\n  Pass name="):
        compiled.export(tmp_path / "k.o")
    compiled.export(tmp_path / "k.o", name="free")
    main = """
        #include <errno.h>
        #include "k.h"
        int main(void) {
            int64_t one[] = {1}, found[1];
            fputs(free_message(free_shapes(one, 1, 1, 1, 1, found)), stdout);
            return 0;
        }
    """
    printed = run_c(tmp_path, main, "k.o", compiler="g++")
    assert printed.endswith('*/ "%s" \\ \n#error é \\0 \\ud800')


@pytest.mark.parametrize(
    "path, options, error, text",
    [
        ("k.dll", {}, vd.DefinitionError, "End it in .o for an object file, or in .so"),
        ("nowhere/k.o", {}, FileNotFoundError, "there is no directory .*nowhere"),
        ("k.o", {"machine": "z80"}, vd.TargetError, "(?s)no machine 'z80'.*'avx2', 'neon'"),
        ("k.o", {"machine": []}, vd.TargetError, "there is no machine"),
        *[
            ("k.o", {"name": name}, vd.DefinitionError, "cannot name C functions")
            for name in ("", "2d", "a b", "k\n", "_k", "é", 3)
        ],
    ],
)
def test_bad_input(path, options, error, text, tmp_path):
    with pytest.raises(error, match=text):
        take.compile(data(4), np.zeros(2, np.int32)).export(tmp_path / path, **options)
    assert not os.listdir(tmp_path)


def test_a_kernel_for_a_gpu_is_refused(tmp_path):
    compiled = take.on("cuda").compile(data(4), np.zeros(2, np.int32))
    with pytest.raises(vd.TargetError, match="only code for a CPU can be exported"):
        compiled.export(tmp_path / "k.o")


def test_the_example_in_the_docs(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "export.md").read_text("utf-8")
    python, c = (page.split(f"```{kind}\n")[1].split("```")[0] for kind in ("python", "c"))
    monkeypatch.chdir(tmp_path)
    exec(python, {})
    assert run_c(tmp_path, c, "rows.o") == "3 7.5\n"
