"""From a table in any layout to rows of one shape."""
