"""The families of models that policy `chain` chooses from."""
