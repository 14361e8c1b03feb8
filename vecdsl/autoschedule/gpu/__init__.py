"""The automatic schedule for a GPU: grids, teams of threads, and tiles in shared memory."""
