"""How the launcher's calls arrive and are answered."""
