"""Real origins, which read paths in their own ways, name themselves in redirects and sign their own certificates."""

import http.client
import itertools
import socket
import subprocess
import sys

import pytest
from conftest import ROOT, eventually, free_port, openssl

DJANGO = """
import sys
from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import HttpResponse
from django.urls import path
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="x")
urlpatterns = [path(it, lambda request: HttpResponse("secret")) for it in ("admin/", "admin/users")]
execute_from_command_line(["", "runserver", "--noreload", sys.argv[1]])
"""
EXPRESS = """
const admin = require(process.argv[2]).Router().get(["/", "/users"], (_, response) => response.send("secret"));
require(process.argv[2])().use("/admin", admin).listen(process.argv[1], "127.0.0.1");
"""


def nginx(folder, server):
    paths = "".join(f"{it}_temp_path {it};" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    top = "daemon off; master_process off; pid pid; events {}"
    (folder / "nginx.conf").write_text(f"{top} http {{ access_log off; {paths} server {{ {server} }} }}")
    return "nginx", "-e", "stderr", "-c", "nginx.conf", "-p", folder


def get(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=20)
    connection.request("GET", path)
    response = connection.getresponse()
    return response.status, response.getheader("location"), response.read()


@pytest.fixture
def front(serve_text, start):
    def run(command, origin, routes):
        start(*command, stderr=subprocess.DEVNULL)
        eventually(lambda: socket.create_connection(("127.0.0.1", origin)).close() is None)
        node = serve_text(f'[[listener]]\naddress = "127.0.0.1:0"\ntls = false\n[[site]]\nhosts = ["*"]\n{routes}')
        return int(node.address.rsplit(":", 1)[1])

    return run


def route(path, url, keys=""):
    return f'[[site.route]]\npath = "{path}"\norigins = ["{url}"]\n{keys}\n'


@pytest.mark.parametrize("kind", ["express", "django", "nginx"])
def test_no_spelling_that_an_origin_serves_passes_its_guard(tmp_path, front, kind):
    origin = free_port()
    command = {
        "express": ("node", "-e", EXPRESS, str(origin), ROOT / "tests/interop/node_modules/express"),
        "django": (sys.executable, "-c", DJANGO, f"127.0.0.1:{origin}"),
        "nginx": nginx(tmp_path, f"listen 127.0.0.1:{origin}; location /admin/ {{ return 200 secret; }}"),
    }[kind]
    url = f"http://127.0.0.1:{origin}"
    port = front(command, origin, route("/", url) + route("/admin/", url, "api_keys = {}"))
    starts = ["/", "//", "/./", "/x/../", "/x/%2e%2e/", "/x/..%2f", "/x/..;/", "/%2f", "/x\\..\\"]
    names = ["admin", "ADMIN", "%61dmin", "%2561dmin", "admin.", "admin;x"]
    ends = ["", "/", "/users", "//users", "%2fusers", "/users/", "/Users?x", "?/", "#/", "\\users", "\\users#"]
    paths = map("".join, itertools.product(starts, names, ends))

    served = [path for path in paths if get(origin, path)[2] == b"secret"]

    assert len(served) > 5
    assert [path for path in served if get(port, path)[0] not in (400, 401)] == []


def test_nginx_with_a_certificate_of_its_own_redirects_to_the_node(tmp_path, front):
    origin = free_port()
    own = "-subj /CN=app -addext subjectAltName=IP:127.0.0.1"
    openssl(tmp_path, f"req -x509 -newkey rsa:2048 -nodes {own} -keyout key.pem -out cert.pem")
    (tmp_path / "html/docs").mkdir(parents=True)
    server = f"listen 127.0.0.1:{origin} ssl; ssl_certificate cert.pem; ssl_certificate_key key.pem; root html;"
    port = front(nginx(tmp_path, server), origin, route("/", f"https://127.0.0.1:{origin}", 'origin_ca = "cert.pem"'))

    assert get(port, "/docs")[:2] == (301, f"http://127.0.0.1:{port}/docs/")
