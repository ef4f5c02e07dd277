"""Many calls on several builds, sorted into findings."""
