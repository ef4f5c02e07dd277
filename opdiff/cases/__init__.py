"""What to run: a call, its arguments, and the line that spells it."""
