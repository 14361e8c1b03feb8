"""Nine programs that tell whether a gain is general. Whoever tunes the scheduler should not look.

The benchmark shows only their geometric mean and their least speed, unless given `--reveal`.
"""
