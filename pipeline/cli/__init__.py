"""The command line: one module for each command, each importing its machinery only when it runs."""
