"""`--root`: the files of the machine that recorded a profile, found by the paths that it recorded."""
