"""Events, the agent aggregate and the rules that decide. No I/O, clock or randomness."""
