"""The SSH transport: the only package that imports fabric and paramiko. Start at `dialer`."""
