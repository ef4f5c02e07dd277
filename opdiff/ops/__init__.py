"""The operator table: each Paddle API's torch twin, valid inputs, and facts for the judge.

Workers import this package with numpy alone. `docs/operators.md` shows how to add an entry.
"""
