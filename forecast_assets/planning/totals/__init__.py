"""Totals of series: forecast in their own right, reconciled with the series, and given bands of their own."""
