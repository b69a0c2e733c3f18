"""A run's plan and decisions. Nothing here reads a clock, a socket or a file."""
