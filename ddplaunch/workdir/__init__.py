"""Files and commands in the nodes' workdirs: `sync`, `setup`, `exec` and `pull`."""
