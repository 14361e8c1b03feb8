"""Steps from weather, rivers, motion, textures, search, recommenders and network layers."""
