"""`store`: lists, shows, removes and prunes the files of a symbol store."""
