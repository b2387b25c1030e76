"""The rules: which tools are hidden, loaded or deferred, and which calls may run."""
