"""Many at once: sweeps, triage, notebooks to reports."""
