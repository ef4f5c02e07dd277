"""From running code to the operator calls that it makes. This runs in the user's process, on their objects.

`recorder.py` fills the plain data of `graph.py`, for `calls.py` or for `script.py`. `checking.py` checks each call,
and `nonfinite.py` follows a NaN to its birth.
"""
