"""The workloads in other libraries, for any device. Each module imports its library."""
