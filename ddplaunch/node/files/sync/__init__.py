"""The node's side of `sync`."""
