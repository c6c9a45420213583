"""Policy `chain`: complexity must earn its place."""
