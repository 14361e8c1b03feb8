"""Reductions, products and scatters over tables of data."""
