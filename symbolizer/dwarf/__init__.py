"""DWARF to a layer: a pre-pass of our own, then `symbolic`. Only the child process imports this."""
