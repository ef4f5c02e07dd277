"""`check`, and the `Result` that it returns: to look at, run again and save."""
