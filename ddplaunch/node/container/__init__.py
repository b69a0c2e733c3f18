"""`image`: what an agent outside does, so that another can start inside the container."""
