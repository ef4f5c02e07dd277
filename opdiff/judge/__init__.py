"""Compare, tell rounding from faults, find the cause. The judge knows arrays and can ask for re-runs; it knows no operator."""
