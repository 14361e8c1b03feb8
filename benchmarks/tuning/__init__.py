"""Nine other programs, at awkward sizes, and their forms in each peer."""
