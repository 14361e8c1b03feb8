"""`python -m vecdsl` is the `vecdsl` command."""

from vecdsl.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
