"""Check every call in lists and logs, and reduce the failures to their root causes."""
