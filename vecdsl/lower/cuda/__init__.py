"""From a loop nest with GPU loops to CUDA C, and to the statements with which a host starts it."""
