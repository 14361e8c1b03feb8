"""A fuzzer for whatever reads a stored format, and for the names that users choose.

`samples` has sound inputs, `mutations` damages them, and `trials`, `tf_trials` and `names` judge
what happens. `campaign` runs any number of cases.
"""
