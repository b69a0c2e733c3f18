"""What Linux offers: processes, sockets, and waiting."""
