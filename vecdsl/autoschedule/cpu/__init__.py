"""The automatic schedule for a CPU: tiles for cores, lanes, and producers kept in cache."""
