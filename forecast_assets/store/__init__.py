"""Plain Parquet and JSON files, written atomically, in a local folder or in a bucket."""
