"""Where symbol files come from: directories, debuginfod servers and object stores."""
