"""Experiments that establish a cause.

Each takes a dispute and the elements that are still unexplained, changes one thing about the call,
and claims the elements whose behaviour proves its cause. `diagnosis.py` holds their order.
"""
