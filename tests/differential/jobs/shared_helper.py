"""The head's only rank leaves a server behind. The other node goes on using it, and the store."""

import os
import socket
import subprocess
import sys
import time

PORT = 7000
SERVER = f"""
import socket, sys
sys.stdin.read()  # Until the rank has gone.
with socket.create_server(("", {PORT})) as server, server.accept()[0] as client:
    while data := client.recv(100):
        client.sendall(data.upper())
"""


def serves():
    subprocess.Popen([sys.executable, "-c", SERVER], stdin=os.pipe()[0])
    os._exit(0)


def uses():
    head = os.environ["MASTER_ADDR"]
    for _ in range(600):
        server = socket.socket()
        if server.connect_ex((head, PORT)) == 0:
            break
        server.close()
        time.sleep(0.1)
    for word in (b"for", b"longer", b"than", b"stop_grace"):
        time.sleep(1)
        server.sendall(word)
        print(server.recv(100))
    socket.create_connection((head, int(os.environ["MASTER_PORT"]))).close()
