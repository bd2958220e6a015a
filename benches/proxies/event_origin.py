"""An origin for server-sent events, which the caller drives one connection at a time."""

import socket

from rig import EVENT_ORIGIN_PORT

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
EVENT = b"data: token\n\n"
CHUNK = b"%x\r\n%b\r\n" % (len(EVENT), EVENT)


def listen() -> socket.socket:
    listener = socket.create_server(("127.0.0.1", EVENT_ORIGIN_PORT), backlog=4096)
    listener.settimeout(15)
    return listener


def accept_stream(listener: socket.socket) -> socket.socket:
    """Takes the next request, and sends the response's head."""
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.recv(4096)
    connection.sendall(HEAD)
    return connection
