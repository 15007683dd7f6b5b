"""Tools: typed Python functions, and the built-in ones for files, commands and memory."""
