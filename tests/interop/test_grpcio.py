"""grpcio at both ends of grpc.toml. Messages are plain bytes."""

import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest


@pytest.fixture
def shop(serve):
    ended = threading.Event()

    def echo(message, context):
        context.set_trailing_metadata([("x-sum-bin", b"\x00\xff")])
        return message

    def hang(message, context):
        context.add_callback(ended.set)
        yield b"waiting"
        ended.wait(30)

    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo),
        "Join": grpc.stream_unary_rpc_method_handler(lambda messages, _: b"".join(messages)),
        "Split": grpc.unary_stream_rpc_method_handler(lambda message, _: iter(message.split())),
        "Chat": grpc.stream_stream_rpc_method_handler(lambda messages, _: map(bytes.upper, messages)),
        "Hang": grpc.unary_stream_rpc_method_handler(hang),
        "Fail": grpc.unary_unary_rpc_method_handler(lambda _, call: call.abort(grpc.StatusCode.NOT_FOUND, "无此人")),
    }
    server = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("shop.v1.Shop", methods)])
    node = serve("grpc.toml", server.add_insecure_port("127.0.0.1:0"))
    server.start()
    options = [("grpc.ssl_target_name_override", "api.example.test"), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(node.address, grpc.ssl_channel_credentials(node.ca.read_bytes()), options) as channel:
        yield SimpleNamespace(
            method=lambda kind, name: getattr(channel, kind)(f"/shop.v1.Shop/{name}"), server=server, ended=ended
        )
    server.stop(0).wait()


def failure(call):
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code(), caught.value.details()


def test_all_four_kinds_of_call(shop):
    large = bytes(range(256)) * 8192
    reply, call = shop.method("unary_unary", "Echo").with_call(large, timeout=20)
    assert reply == large
    assert dict(call.trailing_metadata())["x-sum-bin"] == b"\x00\xff"
    assert shop.method("stream_unary", "Join")(iter([b"a", b"b"]), timeout=20) == b"ab"
    assert list(shop.method("unary_stream", "Split")(b"a b", timeout=20)) == [b"a", b"b"]

    lines = queue.Queue()
    chat = shop.method("stream_stream", "Chat")(iter(lines.get, None), timeout=20)
    for line in (b"ping", b"pong"):
        lines.put(line)
        assert next(chat) == line.upper()
    lines.put(None)
    assert list(chat) == []


def test_a_trailers_only_status(shop):
    assert failure(lambda: shop.method("unary_unary", "Fail")(b"", timeout=20)) == (grpc.StatusCode.NOT_FOUND, "无此人")


def test_a_cancel_reaches_the_server(shop):
    call = shop.method("unary_stream", "Hang")(b"")
    next(call)
    call.cancel()
    assert shop.ended.wait(5)


def test_a_deadline_ends_the_call_at_both_ends(shop):
    call = shop.method("unary_stream", "Hang")(b"", timeout=2)
    assert failure(lambda: list(call))[0] == grpc.StatusCode.DEADLINE_EXCEEDED
    assert shop.ended.wait(5)


def test_an_origin_that_is_down_is_unavailable(shop):
    shop.server.stop(0).wait()
    code, details = failure(lambda: shop.method("unary_unary", "Echo")(b"", timeout=20))
    assert code == grpc.StatusCode.UNAVAILABLE
    assert "origin cannot be reached" in details
