"""Policy `gate`: serve the best reference until the evidence favours a candidate."""
