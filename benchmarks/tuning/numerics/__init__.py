"""Simulations and solvers."""
