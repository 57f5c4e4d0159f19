"""ELF files: headers, ids, symbol tables and PLT slots. Only the child process imports this."""
