"""One disk cache under processes that race, die, or cannot write to it."""

import pytest

# `adds(n)` compiles a kernel, or finds it, and checks it. `spawn` runs a function in a child.
START = """
        import os, resource, signal
        import numpy as np, vecdsl as vd
        from vecdsl.runtime import cache

        def adds(n):
            assert vd.kernel(lambda x: x + n)(np.arange(9)).tolist() == list(range(n, n + 9))

        def spawn(work, *arguments):
            if (child := os.fork()) == 0:
                work(*arguments)
                os._exit(0)
            return child

        def files():
            return [each for each in cache.directory().rglob("*") if each.is_file()]

        adds(0)
"""


def test_several_processes_fill_it_at_once(fresh_process):
    source = """
        for _ in range(4):
            spawn(lambda: [adds(n) for n in range(1, 4)])
        print({os.wait()[1] for _ in range(4)}, [each for each in files() if each.suffix])
        for n in range(1, 4):
            adds(n)
        print(*vd.cache_info())
    """
    assert fresh_process(START + source).splitlines() == ["{0} []", "1 3"]


def test_a_writer_that_is_killed_half_way_leaves_a_miss(fresh_process):
    source = """
        def dies_at_byte(count):
            signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_FSIZE, (count, count))
            adds(1)

        for count in 0, 20, 500:
            assert os.WTERMSIG(os.waitpid(spawn(dies_at_byte, count), 0)[1]) == signal.SIGXFSZ
        adds(1)
        adds(1)
        print(sorted(each.stat().st_size for each in files() if each.suffix), *vd.cache_info())
    """
    assert fresh_process(START + source) == "[0, 20, 500] 2 1"


def test_a_full_or_read_only_one_is_still_read(fresh_process):
    source = """
        before = files()
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
        adds(0), adds(1)
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        os.environ["VECDSL_CACHE_DIR"] = "."
        os.chdir("cache")
        for each in cache.directory(), *cache.directory().rglob("*"):
            each.chmod(0o555)
        if os.geteuid() == 0:  # Root may write anywhere.
            os.seteuid(65534)
        adds(0), adds(2)
        print(len(files()) - len(before), *vd.cache_info())
    """
    assert fresh_process(START + source) == "0 3 2"


@pytest.mark.long
def test_it_keeps_to_its_size_while_processes_evict_each_others_entries(fresh_process):
    source = """
        cache.SHARDS, cache.MAX_BYTES = 1, 20_000
        for each in files():
            each.unlink()
        for first in range(4):
            spawn(lambda: [adds((first + n) % 30) for n in range(60)])
        print({os.wait()[1] for _ in range(4)})
        adds(100)
        print(sum(each.stat().st_size for each in files()))
    """
    statuses, size = fresh_process(START + source).split()
    assert statuses == "{0}"
    assert 10_000 < int(size) <= 20_000
