"""Search one operator for differences."""
