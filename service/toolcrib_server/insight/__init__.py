"""Readers of the decision log: explanations, previews and usage."""
