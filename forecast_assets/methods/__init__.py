"""Everything that forecasts: models, combiners and their quantiles."""
