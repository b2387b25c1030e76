"""Tools as clients send them: names, patterns, schemas and the built-in profile."""
