"""From the files to the store: reading an export, judging it, and taking it in or holding it."""
