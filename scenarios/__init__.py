"""Scripted delegation trees: their format, their runner and a library of them."""
