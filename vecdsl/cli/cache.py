"""`vecdsl cache`: the disk cache of compiled code, and the tuning records that lie beside it."""

import argparse
import shutil
from contextlib import suppress

from vecdsl.cli.problems import Failure
from vecdsl.cli.subject import Commands
from vecdsl.jit.records import store
from vecdsl.runtime import cache
from vecdsl.tuning import Record, export_records, import_records, records

_DESCRIPTION = """\
Look after the cache of compiled code, and the tuning records that lie beside it.

VECDSL_CACHE_DIR says where they are. With no action, it prints their size."""


def add_to(commands: Commands) -> None:
    summary = "look after compiled code and tuning records"
    parser = commands.add_parser("cache", help=summary, description=_DESCRIPTION)
    parser.set_defaults(run=_size)
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    parsers = {}
    for name, run, meaning in (
        ("where", _where, "print the folder"),
        ("size", _size, "print how much it holds"),
        ("list", _list, "list the tuning records"),
        ("export", _export, "write tuning records to a file"),
        ("import", _import, "keep a file's records, unless there are better ones"),
        ("clear", _clear, "remove the compiled code, and keep the records"),
    ):
        parsers[name] = actions.add_parser(name, help=meaning, description=meaning)
        parsers[name].set_defaults(run=run)
    for name in ("export", "import"):
        parsers[name].add_argument("file", metavar="FILE", help="the records, in JSON")
    for name in ("list", "export"):
        parsers[name].add_argument(
            "kernels", metavar="KERNEL", nargs="*", default=[], help="only for kernels of this name"
        )
    parsers["clear"].add_argument("--records", action="store_true", help="remove the records too")


def _where(options: argparse.Namespace) -> None:
    print(cache.directory())


def _size(options: argparse.Namespace) -> None:
    code, most, tuned = cache.size(), cache.MAX_BYTES, cache.size(store.directory())
    print(f"folder: {cache.directory()}")
    print(f"compiled code: {code / 2**20:.2f} MiB, of at most {most >> 20}")
    print(f"tuning records: {len(records())}, in {tuned / 2**20:.2f} MiB")


def _list(options: argparse.Namespace) -> None:
    for each in _chosen(options.kernels):
        print(each)


def _export(options: argparse.Namespace) -> None:
    if not (chosen := _chosen(options.kernels)):
        raise Failure(f"there are no tuning records in {store.directory()}.")
    print(f"records written to {options.file}: {export_records(options.file, chosen)}")


def _import(options: argparse.Namespace) -> None:
    count = import_records(options.file)
    if unwritten := store.unwritten():
        raise Failure(f"cannot write to {store.directory()}. Records not imported: {unwritten}.")
    print(f"records read from {options.file}: {count}")


def _clear(options: argparse.Namespace) -> None:
    """The cache's folder may hold anything else, since the user can choose it."""
    cache.clear()
    if options.records:
        with suppress(FileNotFoundError):
            shutil.rmtree(store.directory())
    print(f"removed the compiled code{' and the tuning records' * options.records}")


def _chosen(names: list[str]) -> list[Record]:
    for name in names:
        if not records(name):
            raise Failure(f"there is no tuning record for a kernel named {name!r}.")
    return records(*names)
