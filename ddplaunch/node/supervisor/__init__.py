"""The processes that own a run on a node, with no launcher attached.

start ─▶ guard ─▶ main ─┬─ core.Machine, which decides
                        ├─ job/ ─▶ torchrun and the ranks ─▶ output_pump ─▶ recorder
                        ├─ links ─▶ the other nodes
                        └─ control_server ◀─ the user's commands
"""
