"""`fuse`: regions of a TensorFlow graph, each replaced by one op.

`function.py` traces the user's function, and changes its graph before the trace ends:

    survey.py      gives each node a `translation.py`, or a reason why it has none. The rules are in
                   `arithmetic.py` and `arranging.py`, with `erfc.py` and `poles.py`. `facts.py`
                   tells them sizes and constants
    planning.py    chooses regions: `grouping.py` forms them, and `profit.py` and `epilogues.py`
                   say what TensorFlow does as fast
    rewriting.py   makes each region's kernel and puts its op in. `stretching.py` and
                   `differentiation.py` keep its broadcasts and its gradients as they were
    report.py      says what became of each node
"""
