"""A UDP relay on loopback that delays datagrams and drops some, since not every kernel has netem."""

import random
import selectors
import socket
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from threading import Event

BUFFER_BYTES = 4 << 20


@dataclass
class End:
    """One of the two sockets of a client's path."""

    udp: socket.socket
    # Decides which of the datagrams that arrive here are lost.
    dice: random.Random
    peer: tuple[str, int] | None


def bind() -> socket.socket:
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    udp.setblocking(False)
    udp.bind(("127.0.0.1", 0))
    return udp


def forward(selector: selectors.BaseSelector, delay: float, loss: float, stop: Event) -> None:
    travelling: deque[tuple[float, bytes, End]] = deque()
    while not stop.is_set():
        for key, _ in selector.select(travelling[0][0] - time.monotonic() if travelling else 0.1):
            here, there = key.data
            with suppress(BlockingIOError):
                while True:
                    datagram, here.peer = here.udp.recvfrom(2048)
                    if here.dice.random() >= loss:
                        travelling.append((time.monotonic() + delay, datagram, there))
        while travelling and travelling[0][0] <= time.monotonic():
            _, datagram, there = travelling.popleft()
            if there.peer:
                there.udp.sendto(datagram, there.peer)


@contextmanager
def relay(paths: Sequence[tuple[int, int]], round_trip: float, loss: float) -> Iterator[list[int]]:
    """Each path is a server's port and a seed. Gives a port for each, for one client. `loss` is each way."""
    with ExitStack() as stack:
        selector, ports, stop = stack.enter_context(selectors.DefaultSelector()), [], Event()
        for port, seed in paths:
            near = End(stack.enter_context(bind()), random.Random(2 * seed), None)
            far = End(stack.enter_context(bind()), random.Random(2 * seed + 1), ("127.0.0.1", port))
            selector.register(near.udp, selectors.EVENT_READ, (near, far))
            selector.register(far.udp, selectors.EVENT_READ, (far, near))
            ports.append(near.udp.getsockname()[1])
        forwarding = stack.enter_context(ThreadPoolExecutor(1)).submit(forward, selector, round_trip / 2, loss, stop)
        try:
            yield ports
        finally:
            stop.set()
            forwarding.result()
