"""`up`, `check` and `rerun`: from a spec to a run. Start at `up.py`."""
