"""Each side's error over the whole range of a dtype."""
