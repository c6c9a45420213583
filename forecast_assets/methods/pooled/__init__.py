"""Models of mean demand that learn the calendar, the covariates and launches from the whole panel."""
