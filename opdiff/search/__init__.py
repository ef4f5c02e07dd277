"""Look for differences, and make them small: probe, shrink, history, accuracy maps, hypotheses."""
