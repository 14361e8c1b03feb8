"""Filters, warps and other work on pixels."""
