"""The viewer: a read-only page over a store, served live or written as one file."""
