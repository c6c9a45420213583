"""From rows to truth, with every row accounted for."""
