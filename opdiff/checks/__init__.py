"""Take one case from its line to its record: draw the inputs, run both sides, ask the judge."""
