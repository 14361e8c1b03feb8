"""Other programs, at awkward sizes, that the scheduler is tuned on.

Each subject is a package, with its `programs` and a module of their forms for each peer.
"""
