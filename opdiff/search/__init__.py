"""Search for differences: probes, histories, catalogues and accuracy maps."""
