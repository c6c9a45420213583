"""From samples at their own stamps to the product's periods."""
