"""Outside agents that can be children: one adapter for each protocol."""
