"""NVIDIA's compiler and a real card. Their packages are imported only when they are first used."""
