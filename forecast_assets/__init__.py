"""Decide which forecast to serve, on evidence."""
