"""Reaching nodes, and calling the functions of `node/` on them."""
