"""`sync`: copies a folder to every workdir. Start at `push`."""
