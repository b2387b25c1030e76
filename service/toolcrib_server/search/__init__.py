"""ToolSearch: query forms, the index, embeddings and ranking."""
