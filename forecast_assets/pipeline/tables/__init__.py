"""The tables that users read, computed from what the steps have stored."""
