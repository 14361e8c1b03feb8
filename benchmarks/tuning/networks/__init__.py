"""Layers, losses and an optimizer for neural networks."""
