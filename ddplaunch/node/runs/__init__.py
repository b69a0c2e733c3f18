"""The launcher's calls about a run that has started."""
