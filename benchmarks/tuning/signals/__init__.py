"""Steps from speech, sequence models, vision, chemistry and geometry."""
