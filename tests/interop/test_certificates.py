"""Certificates as OpenSSL writes them, and from Pebble, the ACME authority for tests."""

import json
import os
import socket
import ssl
import subprocess
import sys
import urllib.request
from functools import partial

import pytest
from conftest import BINARY, eventually, free_port, openssl

ROUTE = '[[site.route]]\npath = "/"\nreply = "up"\n'


def shown(port, name, ca):
    """The certificate that the node shows, which must pass."""
    context = ssl.create_default_context(cadata=ca)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with socket.create_connection(("127.0.0.1", port), 5) as tcp, context.wrap_socket(tcp, server_hostname=name) as tls:
        return tls.getpeercert()["serialNumber"]


def serve(start, config="a.toml"):
    node = start(BINARY, "serve", "--json", "--config", config, "--admin", "127.0.0.1:0", stdout=subprocess.PIPE)
    return node, json.loads(node.stdout.readline())["admin"]


def with_files(folder, port=0, host="a.test"):
    site = f'[[site]]\nhosts = ["{host}"]\ntls = {{ cert = "cert.pem", key = "key.pem" }}\n'
    (folder / "a.toml").write_text(f'[[listener]]\naddress = "127.0.0.1:{port}"\n{site}{ROUTE}')


def check(folder):
    return subprocess.run([BINARY, "check", "a.toml"], cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("making", "label"),
    [
        ("genrsa -traditional -out key.pem 2048", "BEGIN RSA PRIVATE KEY"),
        ("genpkey -algorithm RSA -out key.pem", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out key.pem", "BEGIN EC PARAMETERS"),
        ("ecparam -genkey -noout -name secp384r1 -out key.pem", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key.pem", "BEGIN PRIVATE KEY"),
    ],
)
def test_each_usual_form_of_key_serves(tmp_path, start, making, label):
    openssl(tmp_path, making)
    openssl(tmp_path, "req -x509 -key key.pem -subj /CN=a -addext subjectAltName=DNS:a.test -out cert.pem")
    assert label in (tmp_path / "key.pem").read_text()
    with_files(tmp_path, port := free_port())
    serve(start)
    assert shown(port, "a.test", (tmp_path / "cert.pem").read_text())


def test_check_names_a_wrong_host_a_near_end_an_expiry_and_a_wrong_key(tmp_path):
    openssl(
        tmp_path, "req -newkey rsa:2048 -nodes -keyout key.pem -subj /CN=a -addext subjectAltName=DNS:a.test -out csr"
    )
    sign = "x509 -req -in csr -key key.pem -copy_extensions copy -out cert.pem -days"
    openssl(tmp_path, f"{sign} 3")
    with_files(tmp_path, host="b.test")
    checked = check(tmp_path)
    assert checked.returncode == 0
    assert "cert.pem is not for b.test" in checked.stdout
    assert "cert.pem expires at" in checked.stdout

    openssl(tmp_path, f"{sign} 0")
    assert "cert.pem expired at" in check(tmp_path).stderr
    openssl(tmp_path, "genrsa -out key.pem 2048")
    assert "key.pem is not the key of the first certificate in cert.pem" in check(tmp_path).stderr


def pebble_for(tmp_path, start, life, **more):
    """The TLS port that it checks, the `[acme]` table, its DNS server's control port, and what starts it."""
    port, directory, management, dns, control = (free_port() for _ in range(5))
    own = "-subj /CN=pebble -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl(tmp_path, f"req -x509 -newkey rsa:2048 -nodes {own} -keyout pebble.key -out pebble.pem")
    settings = {
        "listenAddress": f"127.0.0.1:{directory}",
        "managementListenAddress": f"127.0.0.1:{management}",
        "certificate": "pebble.pem",
        "privateKey": "pebble.key",
        "tlsPort": port,
        "httpPort": 1,
        "certificateValidityPeriod": life,
        **more,
    }
    (tmp_path / "pebble.json").write_text(json.dumps({"pebble": settings}))
    unused = ["-http01=", "-https01=", "-tlsalpn01=", "-defaultIPv6=", f"-management=127.0.0.1:{control}"]
    start("pebble-challtestsrv", f"-dns01=127.0.0.1:{dns}", *unused)

    def authority():
        quick = {**os.environ, "PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0"}
        process = start("pebble", "-config", "pebble.json", "-dnsserver", f"127.0.0.1:{dns}", env=quick)
        context = ssl.create_default_context(cafile=tmp_path / "pebble.pem")
        url = f"https://127.0.0.1:{management}/roots/0"
        return process, eventually(lambda: urllib.request.urlopen(url, context=context).read().decode())

    acme = f'[acme]\ndirectory = "https://127.0.0.1:{directory}/dir"\nca = "pebble.pem"\nagree_to_terms = true\n'
    return port, acme, control, authority


def test_acme_issues_keeps_renews_and_outlasts_its_authority(tmp_path, start):
    port, acme, _, authority = pebble_for(tmp_path, start, life=24)

    def is_failing():
        metrics = urllib.request.urlopen(f"http://{admin}/metrics").read()
        return b'menshen_certificate_renewal_failing{site="a.test"} 1' in metrics

    pebble, root = authority()
    site = '[[site]]\nhosts = ["a.test", "www.a.test"]\ntls = "acme"\n'
    (tmp_path / "a.toml").write_text(f'{acme}[[listener]]\naddress = "127.0.0.1:{port}"\n{site}{ROUTE}')
    node, admin = serve(start)
    first = eventually(lambda: shown(port, "www.a.test", root))

    node.terminate()
    node.wait()
    node, admin = serve(start)
    assert shown(port, "a.test", root) == first
    second = eventually(lambda: {shown(port, "a.test", root)} - {first})
    assert not is_failing()

    pebble.kill()
    eventually(is_failing)
    assert {shown(port, "a.test", root)} == second

    # This one has a new root, and has never heard of the account.
    _, root = authority()
    eventually(lambda: shown(port, "a.test", root))
    eventually(lambda: not is_failing())


def test_a_certificate_serves_on_while_that_for_an_added_host_cannot_be_had(tmp_path, start):
    port, acme, _, authority = pebble_for(tmp_path, start, life=86400)
    pebble, root = authority()
    config = f'{acme}[[listener]]\naddress = "127.0.0.1:{port}"\n[[site]]\nhosts = ["a.test"]\ntls = "acme"\n{ROUTE}'
    (tmp_path / "a.toml").write_text(config)
    node, admin = serve(start)
    first = eventually(lambda: shown(port, "a.test", root))
    pebble.kill()

    (tmp_path / "a.toml").write_text(config.replace('"a.test"', '"b.test", "a.test"'))
    subprocess.run([BINARY, "reload", "--admin", admin], cwd=tmp_path, check=True)
    assert shown(port, "a.test", root) == first

    node.terminate()
    node.wait()
    serve(start)
    assert shown(port, "a.test", root) == first


HOOK = """#!{python}
import json, sys, urllib.request
verb, name, value = sys.argv[1:]
open("calls", "a").write(verb + " " + name + "\\n")
record = json.dumps({{"host": name + ".", "value": value}}).encode()
urllib.request.urlopen("http://127.0.0.1:{control}/" + verb + "-txt", record)
"""


def test_one_issuance_reaches_every_edge_and_a_wildcard_is_proved_in_dns(tmp_path, start):
    port, acme, control, authority = pebble_for(tmp_path, start, life=86400)
    (_, root), nats, ports = authority(), free_port(), [free_port(), port]
    (tmp_path / "hook").write_text(HOOK.format(python=sys.executable, control=control))
    (tmp_path / "hook").chmod(0o755)
    start("nats-server", "--jetstream", "--store_dir", "nats", "--addr", "127.0.0.1", "--port", str(nats))
    fleet = f'recognition.models = "none"\n[fleet]\nnats = ["nats://127.0.0.1:{nats}"]\n'
    listener = '[[listener]]\naddress = "127.0.0.1:{}"\n'.format
    (tmp_path / "a.toml").write_text(f'{fleet}role = "centre"\n{acme}dns_hook = "hook"\n{listener(0)}')
    _, admin = serve(start)

    def command(*words):
        ran = subprocess.run([BINARY, *words, "--admin", admin], cwd=tmp_path, check=True, capture_output=True)
        return ran.stdout.decode()

    # The authority comes only to the second, whichever asks for the certificates.
    for name, own in enumerate(ports):
        command("nodes", "add", str(name), "--token-file", f"{name}.token")
        edge = f'role = "edge"\njoin_token_file = "{name}.token"\n{listener(own)}'
        (tmp_path / f"{name}.toml").write_text(f'data_dir = "edge{name}"\n{fleet}{edge}')
        serve(start, f"{name}.toml")
    eventually(lambda: command("nodes", "list").count("current") == 2)
    sites = [f'[[site]]\nhosts = {hosts}\ntls = "acme"\n{ROUTE}' for hosts in (["a.test"], ["*.b.test", "b.test"])]
    (tmp_path / "sites.toml").write_text("".join(sites))
    command("rollout", "sites.toml", "--soak", "5s")

    for name in ("a.test", "x.b.test"):
        assert len({eventually(partial(shown, own, name, root)) for own in ports}) == 1
    calls = [f"{verb} _acme-challenge.b.test" for verb in ("set", "set", "clear", "clear")]
    assert (tmp_path / "calls").read_text().splitlines() == calls


def test_acme_binds_an_external_account(tmp_path, start):
    key = "c2l4dHktZm91ciBzeW1ib2xzLCBmb3IgYSB0ZXN0IG9ubHk_Pz8-Pj4"
    required = {"externalAccountBindingRequired": True, "externalAccountMACKeys": {"shop": key}}
    port, acme, _, authority = pebble_for(tmp_path, start, life=86400, **required)
    _, root = authority()
    (tmp_path / "eab.key").write_text(key + "\n")
    acme += 'eab_key_id = "shop"\neab_key = { file = "eab.key" }\n'
    site = '[[site]]\nhosts = ["a.test"]\ntls = "acme"\n'
    (tmp_path / "a.toml").write_text(f'{acme}[[listener]]\naddress = "127.0.0.1:{port}"\n{site}{ROUTE}')
    serve(start)
    assert eventually(lambda: shown(port, "a.test", root))
