"""Starting another engine for one agent: as a process, or in a tmux pane."""
