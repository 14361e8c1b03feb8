"""What a wheel holds. `make install-check` installs one and runs it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    # In the checkout, an earlier build's files would hide a missing one.
    shutil.copytree(ROOT / "vecdsl", tmp_path / "vecdsl", ignore=shutil.ignore_patterns("*.pyc"))
    for name in "LICENSE", "README.md", "pyproject.toml", "setup.cfg":
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "__init__.py").touch()
    sources = {str(p.relative_to(tmp_path)) for p in tmp_path.glob("vecdsl/**/*") if p.is_file()}

    build = "from setuptools import build_meta; build_meta.build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)

    (path,) = tmp_path.glob("dist/vecdsl-*-py3-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        metadata = {Path(n).name: wheel.read(n) for n in wheel.namelist() if ".dist-info/" in n}
        assert {n for n in wheel.namelist() if ".dist-info/" not in n} == sources
    assert "vecdsl/py.typed" in sources
    assert "LICENSE" in metadata
    assert b"vecdsl = vecdsl.cli.main:main" in metadata["entry_points.txt"]
