"""Writers of the analytics tables and of traces."""
