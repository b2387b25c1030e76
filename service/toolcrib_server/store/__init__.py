"""The SQL database. No other folder knows SQL."""
