"""Starting other engines: for one agent as a process or in a tmux pane, and as workers on Ray."""
