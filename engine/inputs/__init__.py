"""What enters the engine from outside: text and JSON to store, and the models and tools to call."""
