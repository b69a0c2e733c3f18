"""Keeps the spec's `checkpoints` as one shared disk would have held them, on nodes that have none.

    on the head          on each node
    copier ────┬───────▶ service ─┬─ folder ─▶ scan: the job's own files
    last_save ─┘                  └─ store: our copies of them, by content

A snapshot is a `manifest` and the contents that it names. The head's order says which ones count.
"""
