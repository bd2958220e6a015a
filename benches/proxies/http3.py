"""An HTTP/3 client that can change its UDP port, as if a NAT had rebound it."""

import asyncio
import random
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from aioquic.asyncio.protocol import QuicConnectionProtocol
from aioquic.h3 import events as h3
from aioquic.h3.connection import ErrorCode, H3Connection
from aioquic.h3.exceptions import InvalidConnectionStateError
from aioquic.quic import events as quic
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

# A server may treat a move between IANA's registered and dynamic ranges differently from a move within one.
PORT_RANGES = (range(1024, 49152), range(49152, 65536))


@dataclass
class Response:
    body: bytes = b""
    # By time.monotonic().
    first_byte_at: float = 0
    is_complete: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Client(QuicConnectionProtocol):  # type: ignore[misc, unused-ignore]
    def __init__(self) -> None:
        settings = QuicConfiguration(alpn_protocols=["h3"], server_name="localhost", verify_mode=ssl.CERT_NONE)
        self.quic = QuicConnection(configuration=settings)
        self.http = H3Connection(self.quic)
        super().__init__(self.quic)
        self.transports: list[asyncio.DatagramTransport] = []
        self.responses: dict[int, Response] = {}
        self.is_closed = False

    async def bind(self, ports: range) -> None:
        # The old socket stays open and discards what it gets: a NAT sends no ICMP error.
        for old in self.transports:
            old.set_protocol(asyncio.DatagramProtocol())
        while True:
            with suppress(OSError):
                address = ("127.0.0.1", random.choice(ports))
                transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, address)
                return self.transports.append(transport)

    async def rebind(self) -> None:
        """Moves to a new port, and sends a PING so that the server sees it."""
        await self.bind(random.choice(PORT_RANGES))
        self.quic.send_ping(0)
        self.transmit()

    async def get(self, path: str, timeout: float) -> Response | None:
        """Returns None if the server has sent GOAWAY, and so the request was never sent."""
        if self.is_closed:
            return Response()
        stream = self.quic.get_next_available_stream_id()
        head = {b":method": b"GET", b":scheme": b"https", b":authority": b"localhost", b":path": path.encode()}
        try:
            self.http.send_headers(stream, list(head.items()), end_stream=True)
        except InvalidConnectionStateError:
            return None
        response = self.responses[stream] = Response()
        self.transmit()
        with suppress(TimeoutError):
            await asyncio.wait_for(response.ended.wait(), timeout)
        return self.responses.pop(stream)

    def quic_event_received(self, event: quic.QuicEvent) -> None:
        if isinstance(event, quic.ConnectionTerminated):
            self.is_closed = True
            for each in self.responses.values():
                each.ended.set()
        elif isinstance(event, quic.StreamReset) and event.stream_id in self.responses:
            self.responses[event.stream_id].ended.set()
        for frame in self.http.handle_event(event):
            if isinstance(frame, h3.DataReceived) and (response := self.responses.get(frame.stream_id)):
                if not response.body:
                    response.first_byte_at = time.monotonic()
                response.body += frame.data
                if frame.stream_ended:
                    response.is_complete = True
                    response.ended.set()


@asynccontextmanager
async def connect(port: int) -> AsyncIterator[Client]:
    """Raises TimeoutError or ConnectionError if the handshake fails."""
    client = Client()
    await client.bind(PORT_RANGES[0])
    try:
        client.connect(("127.0.0.1", port))
        await asyncio.wait_for(client.wait_connected(), 10)
        yield client
    finally:
        client.close(ErrorCode.H3_NO_ERROR)
        await client.wait_closed()
        for transport in client.transports:
            transport.close()
