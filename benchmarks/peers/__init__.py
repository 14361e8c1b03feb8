"""The workloads in other libraries. Each module imports its library.

A module's `FORMULAS` are keyed by workload. Which form is a library's best depends on the machine,
so a key such as "nearest: addmm" gives another form, and on a CPU the fastest form counts.
"""
