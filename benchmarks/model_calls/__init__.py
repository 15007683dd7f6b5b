"""The parts of `models.py`: a server with limits and prices, and the clients that call it."""
