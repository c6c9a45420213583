"""HTML, Excel and JSON for people."""
