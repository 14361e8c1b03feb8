"""Kernels, schedules and code as HTML for a notebook, and as plain text for a terminal.

The HTML has no script and refers to nothing outside itself.
"""
