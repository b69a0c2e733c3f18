"""`network: ssh`: one process a node, which makes all the nodes' loopbacks look like one.

rank ─▶ another node's port ─▶ relay ─▶ ssh ══▶ sshd ─▶ relay ─▶ the job's listener

The launcher starts it through `calls`, before the supervisor. It ends with the guard, which holds
the `supervisor_channel`.
"""
