"""Presets: the frozen settings that an agent runs under, and how a child's preset is composed."""
