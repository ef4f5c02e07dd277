"""Find what the wrong side computes, by guesses that must give its values on new inputs too.

A family is a generator of guesses. Each guess is tested before the generator goes on, so it may close over
the variables of a loop.
"""
