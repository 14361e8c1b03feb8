"""Run the notebooks and save them with their outputs. They time things, so use an idle machine."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    # A tuning record from an earlier run would change what a notebook shows.
    with tempfile.TemporaryDirectory() as cache:
        client.execute(cwd=path.parent, env=os.environ | {"VECDSL_CACHE_DIR": cache})
    nbformat.write(notebook, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: all in notebooks/")
    for path in parser.parse_args().notebooks or sorted(FOLDER.glob("*.ipynb")):
        start = time.monotonic()
        run(path)
        print(f"{path.name}: {time.monotonic() - start:.0f} s, {path.stat().st_size // 1000} KB")


if __name__ == "__main__":
    main()
