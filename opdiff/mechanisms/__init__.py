"""Find what the wrong side computes, by guesses that must give its values on new inputs too."""
