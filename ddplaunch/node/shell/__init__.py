"""The user's login, and the environment and commands that come from it."""
