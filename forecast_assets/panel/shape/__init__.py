"""What any planner can see in a sales history: when a series is open and alive, and which periods will not repeat."""
