"""Releases, approvals, served forecasts, the live gate and retention."""
