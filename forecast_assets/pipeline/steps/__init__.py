"""One module for each step, or for a few that belong together. `pipeline.order` lists them."""
