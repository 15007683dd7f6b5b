"""The immutable values that events and presets are made of. `base` defines their common class."""
