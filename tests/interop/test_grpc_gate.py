"""grpcio as a gate of the default `serve`. It learns every message from the node's reflection."""

import json
import subprocess
import threading
from types import SimpleNamespace

import grpc
import pytest
from conftest import BINARY, TEST_DATA, require_test_data, wait_until_ready
from google.protobuf import descriptor_pool, message_factory
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

ANN = TEST_DATA / "faces/staff/00061"


@pytest.fixture
def lobby(tmp_path):
    require_test_data()
    flags = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--models", TEST_DATA / "models"]
    with subprocess.Popen([BINARY, "serve", "--json", *flags], cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            banner = json.loads(process.stdout.readline())
            wait_until_ready(banner["admin"])

            def admin(*words):
                command = [BINARY, *words, "--json", "--admin", banner["admin"]]
                return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

            admin("zones", "set", "default", "--liveness", "off")
            admin("people", "add", "00061", "--name", "张伟", "--consent", ANN / "1.jpg")
            token = json.loads(admin("gates", "add", "lobby"))["token"]
            trust = grpc.ssl_channel_credentials((tmp_path / "data/ca.pem").read_bytes())
            options = [("grpc.enable_http_proxy", 0)]
            with grpc.secure_channel(banner["listeners"][0]["address"], trust, options) as channel:
                yield SimpleNamespace(channel=channel, admin=admin, metadata=[("authorization", f"Bearer {token}")])
        finally:
            process.kill()


def reflected(lobby, kind, name):
    """The method, and the class of its requests."""
    database = ProtoReflectionDescriptorDatabase(lobby.channel)
    (service,) = database.get_services()
    method = descriptor_pool.DescriptorPool(database).FindServiceByName(service).methods_by_name[name]
    request, reply = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
    call = getattr(lobby.channel, kind)(f"/{service}/{name}", request.SerializeToString, reply.FromString)
    return call, request


def test_a_single_call(lobby):
    recognize, attempt = reflected(lobby, "unary_unary", "Recognize")
    ann = attempt(frames=[(ANN / "2.jpg").read_bytes()], purpose="PURPOSE_ATTENDANCE")

    answer = recognize(ann, metadata=lobby.metadata, timeout=30)

    assert (answer.reason, answer.person.id, answer.person.name) == ("matched", "00061", "张伟")
    assert answer.timings[-1].stage == "total"
    for request, metadata, compression, code in [
        (ann, [], None, grpc.StatusCode.UNAUTHENTICATED),
        (attempt(frames=[b"not an image"]), lobby.metadata, None, grpc.StatusCode.INVALID_ARGUMENT),
        (attempt(frames=[bytes(9999)]), lobby.metadata, grpc.Compression.Gzip, grpc.StatusCode.UNIMPLEMENTED),
    ]:
        with pytest.raises(grpc.RpcError) as caught:
            recognize(request, metadata=metadata, compression=compression, timeout=30)
        assert caught.value.code() == code


def test_a_stream_until_its_gate_is_revoked(lobby, request):
    recognize, attempt = reflected(lobby, "stream_stream", "RecognizeStream")
    has_ended = threading.Event()
    request.addfinalizer(has_ended.set)

    def attempts():
        yield attempt(frames=[b"not an image"])
        yield attempt(frames=[(ANN / "2.jpg").read_bytes()], purpose="PURPOSE_ATTENDANCE")
        has_ended.wait()

    outcomes = recognize(attempts(), metadata=lobby.metadata, timeout=25)

    assert next(outcomes).problem.code == "bad_image"
    assert next(outcomes).answer.person.id == "00061"
    lobby.admin("gates", "revoke", "lobby")
    with pytest.raises(grpc.RpcError) as caught:
        next(outcomes)
    assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
