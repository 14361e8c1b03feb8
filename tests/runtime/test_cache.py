import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
import pytest

import vecdsl
from vecdsl.runtime import cache

KEY = cache.key("kernel")


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VECDSL_CACHE_DIR", str(tmp_path / "cache"))


def files():
    return sorted(path for path in cache.directory().rglob("*") if path.is_file())


def test_size_and_clear_concern_only_the_entries():
    cache.clear()
    assert cache.size() == 0
    for name in "abc":
        cache.put(cache.key(name), b"code")
    held = sum(path.stat().st_size for path in files())
    other = cache.directory() / "mine" / "folder" / "file"
    other.parent.mkdir(parents=True)
    other.write_text("kept")
    assert cache.size() == held > 0
    cache.clear()
    assert (cache.size(), files()) == (0, [other])


@pytest.mark.parametrize("payload", [b"", b"code"])
def test_what_was_put_comes_back(payload):
    assert cache.get(KEY) is None
    cache.put(KEY, payload)
    assert cache.get(KEY) == payload


def test_the_directory_is_read_at_each_use(monkeypatch, tmp_path):
    cache.put(KEY, b"code")
    monkeypatch.setenv("VECDSL_CACHE_DIR", str(tmp_path / "other"))
    assert cache.get(KEY) is None
    monkeypatch.delenv("VECDSL_CACHE_DIR")
    assert cache.directory() == platformdirs.user_cache_path("vecdsl")


def test_a_user_with_no_home_has_no_cache(monkeypatch, tmp_path):
    for name in "VECDSL_CACHE_DIR", "XDG_CACHE_HOME", "HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    cache.put(KEY, b"code")
    assert (cache.get(KEY), list(tmp_path.iterdir())) == (None, [])


def test_keys_keep_their_parts_apart():
    assert len({cache.key("ab", "c"), cache.key("a", "bc"), cache.key("abc"), cache.key()}) == 4


def test_keys_follow_the_compilers_source(fresh_process, tmp_path):
    copy = shutil.copytree(Path(vecdsl.__file__).parent, tmp_path / "vecdsl")
    source = "from vecdsl.runtime import cache; print(cache.key('kernel'))"
    assert fresh_process(source) == KEY
    with (copy / "lower" / "llvm" / "codegen.py").open("a") as file:
        file.write("\n")
    assert fresh_process(source) != KEY


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b + b"\0", lambda b: b[:-1] + b"?"]
)
def test_a_damaged_entry_is_a_miss_until_it_is_replaced(damage):
    cache.put(KEY, b"code")
    (path,) = files()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get(KEY) is None
    cache.put(KEY, b"code")
    assert cache.get(KEY) == b"code"


def test_an_entry_under_another_key_is_a_miss(monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    cache.put(KEY, b"code")
    (path,) = files()
    path.rename(path.with_name(cache.key("other")))
    assert cache.get(cache.key("other")) is None


def test_a_directory_that_cannot_be_made_is_no_error():
    cache.directory().write_text("a file")
    cache.put(KEY, b"code")
    assert cache.get(KEY) is None


def test_a_write_that_fails_part_way_leaves_the_old_entry(fresh_process):
    cache.put(KEY, b"old")
    source = f"""
        import resource
        from vecdsl.runtime import cache
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        cache.put("{KEY}", bytes(1000))
        print(cache.get("{KEY}"))
    """
    assert fresh_process(source) == "b'old'"
    assert len(files()) == 1


def test_the_least_recently_used_entry_goes(monkeypatch):
    monkeypatch.setattr(cache, "SHARDS", 1)
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    keys = [cache.key(name) for name in "abcd"]
    for age, key in enumerate(keys[:3]):
        cache.put(key, bytes(1000))
        os.utime(next(path for path in files() if path.name == key), (age, age))
    cache.get(keys[0])
    cache.put(keys[3], bytes(1000))
    assert [cache.get(key) is not None for key in keys] == [True, False, True, True]


def test_the_total_size_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", cache.SHARDS * 1200)
    for n in range(400):
        cache.put(cache.key(str(n)), bytes(500))
    cache.put(KEY, bytes(cache.MAX_BYTES))
    assert cache.MAX_BYTES / 2 < sum(path.stat().st_size for path in files()) <= cache.MAX_BYTES


def test_readers_see_whole_entries_while_others_write():
    payloads = [bytes([n]) * 50_000 for n in range(4)]

    def write_and_read(payload):
        cache.put(KEY, payload)
        return cache.get(KEY)

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(write_and_read, payloads * 25)) <= set(payloads)
