"""The toolcrib command."""
