"""The node's side of `sync` and `pull`."""
