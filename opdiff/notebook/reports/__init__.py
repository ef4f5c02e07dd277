"""From a notebook and its parameters to a self-contained report, and an index of reports."""
