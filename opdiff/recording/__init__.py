"""From running code to the operator calls that it makes. This runs in the user's process, on their objects."""
