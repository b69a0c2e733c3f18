"""Keeps the spec's `checkpoints` as one shared disk would have held them, on nodes that have none.

    copier (on the head) ─▶ service (on each node) ─┬─ folder ─▶ scan: the job's own files
                                                    └─ store: our copies of them, by content

A snapshot is a `manifest` and the contents that it names. The head's order says which ones count.
"""
