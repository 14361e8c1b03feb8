"""Steps from detection, vocoders, pose, seismology, cameras, animation and sequence models."""
