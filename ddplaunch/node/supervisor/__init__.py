"""The processes that own a run on a node, with no launcher attached.

start ─▶ guard ─▶ main ─┬─ attempt ─▶ torchrun ─▶ shims
                        │      └────▶ ranks ─▶ pump ─▶ spool
                        └─ link ─▶ the head's coordinator
"""
