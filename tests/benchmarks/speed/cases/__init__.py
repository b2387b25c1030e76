"""Each case takes a `Run` and yields rows of the table."""
