"""The example in docs/nginx.md does what the directives beside it would."""

import socket
import ssl

import bcrypt
import httpx2
from conftest import ROOT, free_port, openssl
from fastapi import FastAPI, Request
from test_site import running

echo = FastAPI()


@echo.get("/{path:path}")
def seen(request: Request):
    return [request.url.path, request.headers.get("x-real-ip"), request.headers.get("x-key-name")]


def test_the_example_serves_a_site(serve_text, tmp_path):
    names = "-subj /CN=a -addext subjectAltName=DNS:example.com,IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl(tmp_path, f"req -x509 -newkey rsa:2048 -nodes {names} -keyout privkey.pem -out fullchain.pem")
    (tmp_path / "dist").mkdir()
    (tmp_path / "dist/index.html").write_text("app")
    (tmp_path / "sorry.html").write_text("sorry")
    (tmp_path / "staff.htpasswd").write_bytes(b"ann:" + bcrypt.hashpw(b"word", bcrypt.gensalt(4)))
    tcp, plain = socket.create_server(("127.0.0.1", 0)), f"127.0.0.1:{free_port()}"
    unix = socket.create_server(str(tmp_path / "admin.sock"), family=socket.AF_UNIX)
    config = (ROOT / "docs/nginx.md").read_text().split("```")[1].removeprefix("toml")
    config = config.replace("[::]:443", "127.0.0.1:0").replace("[::]:80", plain).replace("/run/", f"{tmp_path}/")
    node = serve_text(config.replace(":3000", f":{tcp.getsockname()[1]}"))
    tls = ssl.create_default_context(cafile=tmp_path / "fullchain.pem")
    client = httpx2.Client(
        base_url=f"https://{node.address}", verify=tls, headers={"host": "example.com"}, trust_env=False
    )

    def get(url, **options):
        return client.get(url, extensions={"sni_hostname": "example.com"}, **options)

    with tcp, unix, running(echo, tcp), running(echo, unix):
        assert [get(path).text for path in ("/orders/7", "/health", "/healthy")] == ["app", "ok", "app"]
        assert get("/").headers["strict-transport-security"] == "max-age=31536000"
        assert get(f"http://{plain}/a").headers["location"] == "https://example.com/a"
        assert (get("/blog/12").status_code, get("/blog/12").headers["location"]) == (301, "/posts/12")
        assert get("/api/a").json() == ["/a", "127.0.0.1", None]
        assert client.post("/api/a", content=bytes(11 << 20)).status_code == 413
        assert get("/admin/a").status_code == 401
        assert get("/admin/a", auth=("ann", "word")).json() == ["/admin/a", None, "ann"]
    assert get("/api/a", headers={"accept": "text/html"}).text == "sorry"
