"""Steps from video, fluids, spectroscopy, meshes, tomography and forecasting."""
