"""Plain Parquet and JSON files, written atomically under one lock per product."""
