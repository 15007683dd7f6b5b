"""The engine's ports, implemented on real databases, models and files."""
