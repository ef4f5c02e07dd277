"""What entries of several packages share. Nothing here registers an operator."""
