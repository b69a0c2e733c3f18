"""What a run keeps on a node: its folder, journal, output and locks."""
