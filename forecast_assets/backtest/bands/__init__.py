"""Quantiles for methods that give only a point, from errors that were known at the origin."""
