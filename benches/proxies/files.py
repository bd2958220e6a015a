"""Measures static files per second of server CPU time, beside nginx."""

from collections.abc import Iterator
from dataclasses import dataclass

from report import Row
from rig import NGINX_PORT, NODE_PORT, PROTOCOLS, Node, Server, nginx, origin, peer, self_signed_pem
from throughput import SIZES, TARGET, Case, compare

PLAIN_PORTS = {"nginx": NGINX_PORT + 1, "Menshen": NODE_PORT + 1}


@dataclass(frozen=True)
class FileCase(Case):
    is_plain: bool = False

    def url(self, server: Server) -> str:
        path = f"/files/{self.size}"
        return f"http://127.0.0.1:{PLAIN_PORTS[server.name]}{path}" if self.is_plain else server.url(path)


def static() -> Iterator[Row]:
    with origin() as folder:
        (folder / "server.pem").write_bytes(self_signed_pem())
        extra = f"""
            [[site.route]]
            path = "/files/"
            files = '{folder / "bodies"}'
            [[listener]]
            address = "127.0.0.1:{PLAIN_PORTS["Menshen"]}"
            tls = false
        """
        with peer("nginx", NGINX_PORT, nginx(folder, "nginx-files.conf"), folder) as other, Node(extra=extra) as node:
            for size in SIZES:
                over_tls = [FileCase(size, "file", protocol) for protocol in PROTOCOLS]
                for case in (*over_tls, FileCase(size, "file without TLS", "HTTP/1.1", is_plain=True)):
                    rates = compare([other, Server.of("Menshen", node)], case)
                    # Without TLS nginx uses sendfile, and the row is only reported.
                    yield Row(str(case), rates, rates["Menshen"] / rates["nginx"], 0 if case.is_plain else TARGET)
