"""A transport for OpenAI's and Anthropic's Python SDKs that resumes a broken stream, and cancels a closed one.

client = openai.OpenAI(base_url=..., http_client=openai.DefaultHttpxClient(transport=Resuming()))
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import httpx2 as httpx

# The route's `resume`.
WINDOW_SECONDS = 60


class Resuming(httpx.HTTPTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.headers["accept-encoding"] = "identity"
        response = super().handle_request(request)
        if "menshen-stream-id" not in response.headers:
            return response
        events = Events(super().handle_request, request, response)
        return httpx.Response(200, headers=response.headers, stream=events, extensions=response.extensions)


class Events(httpx.SyncByteStream):
    def __init__(
        self, send: Callable[[httpx.Request], httpx.Response], request: httpx.Request, response: httpx.Response
    ) -> None:
        self.send, self.request, self.response = send, request, response
        self.last_id, self.is_done = response.headers["menshen-stream-id"].encode(), False

    def ask(self, method: str) -> httpx.Response:
        first = self.request
        headers = [*first.headers.raw, (b"last-event-id", self.last_id)]
        return self.send(
            httpx.Request(method, first.url, headers=headers, content=first.read(), extensions=first.extensions)
        )

    def __iter__(self) -> Iterator[bytes]:
        while not self.is_done:
            with suppress(httpx.TransportError):
                unfinished = b""
                for chunk in self.response.iter_raw():
                    *events, unfinished = (unfinished + chunk).split(b"\n\n")
                    for event in events:
                        self.last_id = (b"\n" + event).partition(b"\nid: ")[2] or self.last_id
                        self.is_done = b"data: [DONE]" in event.splitlines()
                        yield event + b"\n\n"
                self.is_done = True
            if not self.is_done:
                self.come_back()

    def come_back(self) -> None:
        deadline = time.monotonic() + WINDOW_SECONDS
        while time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                self.response.close()
                self.response = self.ask(self.request.method)
                if self.response.is_success:
                    return
                if self.response.status_code not in (429, 503):
                    break
            time.sleep(1)
        self.is_done = True
        cause = "no connection" if self.response.is_closed else self.response.read().decode()
        raise httpx.ReadError(f"the stream cannot be resumed: {cause}")

    def close(self) -> None:
        self.response.close()
        if not self.is_done:
            with suppress(httpx.TransportError):
                self.ask("DELETE").read()
