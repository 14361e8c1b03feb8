"""Steps from colour, audio, codecs, segmentation, rendering, floods and knowledge graphs."""
