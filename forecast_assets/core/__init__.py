"""Config, calendar, table schemas, identities and errors: what every other layer shares."""
