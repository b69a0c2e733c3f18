"""The job's processes on one node: torchrun, the ranks, what they leave running, and `on_exit`."""
