"""The node's side of `sync` and `pull`, and copying between nodes."""
