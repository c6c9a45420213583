"""What a user asks for outside a run: to adjust, pin, roll back, predict, or forecast one file."""
