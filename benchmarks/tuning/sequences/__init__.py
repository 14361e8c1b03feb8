"""Filters and recurrences along time."""
