"""Nine more programs of the set "tuning", and their forms in each peer."""
