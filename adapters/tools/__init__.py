"""Tools: typed Python functions, and the built-in file tools."""
