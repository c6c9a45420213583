"""Covariates with all their vintages, and what models are given of them at an origin."""
