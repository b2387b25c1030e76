"""One file for each group of commands. `main.COMMANDS` says which file defines which."""
