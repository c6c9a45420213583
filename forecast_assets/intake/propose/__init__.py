"""A config inferred from the files alone."""
