"""The parts of the rules that differ between versions, so that an old log can still be replayed."""
