"""The `vecdsl` command. Each subcommand's module has `add_to`, which declares it."""
