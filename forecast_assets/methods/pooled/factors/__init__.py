"""What multiplies a series' level, one kind to a file. `decomposition` applies them in turn."""
