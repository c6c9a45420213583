"""Pure statistical functions on arrays."""
