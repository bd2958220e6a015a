"""Transports for OpenAI's and Anthropic's Python SDKs that resume a broken stream, and cancel a closed one.

openai.OpenAI(base_url=..., http_client=openai.DefaultHttpxClient(transport=Resuming()))
openai.AsyncOpenAI(base_url=..., http_client=openai.DefaultAsyncHttpxClient(transport=AsyncResuming()))
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress

import httpx2 as httpx

# One second apart, so as many as the route's `resume` has seconds.
TRIES = 60


class Position:
    """How much of a stream has arrived."""

    def __init__(self, request: httpx.Request, response: httpx.Response) -> None:
        self.request, self.response = request, response
        self.last_id, self.unfinished, self.is_done = response.headers["menshen-stream-id"].encode(), b"", False

    def whole_events(self, chunk: bytes) -> Iterator[bytes]:
        *events, self.unfinished = (self.unfinished + chunk).split(b"\n\n")
        for event in events:
            self.last_id = (b"\n" + event).partition(b"\nid: ")[2] or self.last_id
            self.is_done = b"data: [DONE]" in event.splitlines()
            yield event + b"\n\n"

    def again(self, method: str | None = None) -> httpx.Request:
        first, self.unfinished = self.request, b""
        headers = [*first.headers.raw, (b"last-event-id", self.last_id)]
        method = method or first.method
        return httpx.Request(method, first.url, headers=headers, content=first.content, extensions=first.extensions)

    def give_up(self, cause: str) -> RuntimeError:
        self.is_done = True
        return RuntimeError(f"the stream cannot be resumed: {cause}")


class Resuming(httpx.HTTPTransport):
    def handle_request(self, request: httpx.Request) -> httpx.Response:
        request.headers["accept-encoding"] = "identity"
        response = super().handle_request(request)
        if "menshen-stream-id" not in response.headers:
            return response
        events = Events(super().handle_request, Position(request, response))
        return httpx.Response(200, headers=response.headers, stream=events, extensions=response.extensions)


class Events(httpx.SyncByteStream):
    def __init__(self, send: Callable[[httpx.Request], httpx.Response], at: Position) -> None:
        self.send, self.at = send, at

    def __iter__(self) -> Iterator[bytes]:
        at, tries = self.at, 0
        while not at.is_done:
            with suppress(httpx.TransportError):
                if tries:
                    at.response.close()
                    time.sleep(tries > 1)
                    at.response = self.send(at.again())
                if at.response.is_success:
                    for chunk in at.response.iter_raw():
                        tries = 0
                        yield from at.whole_events(chunk)
                    at.is_done = True
                elif at.response.status_code not in (429, 503):
                    raise at.give_up(at.response.read().decode())
            if (tries := tries + 1) > TRIES:
                raise at.give_up("no connection")

    def close(self) -> None:
        self.at.response.close()
        if not self.at.is_done:
            with suppress(httpx.TransportError):
                self.send(self.at.again("DELETE")).read()


class AsyncResuming(httpx.AsyncHTTPTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        request.headers["accept-encoding"] = "identity"
        response = await super().handle_async_request(request)
        if "menshen-stream-id" not in response.headers:
            return response
        events = AsyncEvents(super().handle_async_request, Position(request, response))
        return httpx.Response(200, headers=response.headers, stream=events, extensions=response.extensions)


class AsyncEvents(httpx.AsyncByteStream):
    def __init__(self, send: Callable[[httpx.Request], Awaitable[httpx.Response]], at: Position) -> None:
        self.send, self.at = send, at

    async def __aiter__(self) -> AsyncIterator[bytes]:
        at, tries = self.at, 0
        while not at.is_done:
            with suppress(httpx.TransportError):
                if tries:
                    await at.response.aclose()
                    await asyncio.sleep(tries > 1)
                    at.response = await self.send(at.again())
                if at.response.is_success:
                    async for chunk in at.response.aiter_raw():
                        tries = 0
                        for event in at.whole_events(chunk):
                            yield event
                    at.is_done = True
                elif at.response.status_code not in (429, 503):
                    raise at.give_up((await at.response.aread()).decode())
            if (tries := tries + 1) > TRIES:
                raise at.give_up("no connection")

    async def aclose(self) -> None:
        await self.at.response.aclose()
        if not self.at.is_done:
            with suppress(httpx.TransportError):
                await (await self.send(self.at.again("DELETE"))).aread()
