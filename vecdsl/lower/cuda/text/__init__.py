"""Write functions as CUDA C that includes no header, and that a person can read."""
