"""The stored inputs with their vintages, read as of a time."""
