"""From a forecast to a plan: totals, adjustments, the track record and orders."""
