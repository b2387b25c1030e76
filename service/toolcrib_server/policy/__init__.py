"""What a policy is: lists, hooks, aliases and scopes, and how edits change it."""
