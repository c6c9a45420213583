"""Prices, promotions and the like, from the observations' own columns or from tables beside them."""
