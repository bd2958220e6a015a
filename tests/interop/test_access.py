"""Passwords, tokens, signed URLs and client certificates, made by other people's libraries."""

import base64
import hmac
import json
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import bcrypt
import httpx2
import jwt
import pytest
from conftest import eventually, openssl
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from llm import serving


class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"keys": self.server.keys} if self.path == "/jwks" else headers).encode())


@pytest.fixture
def origin():
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Echo)) as server:
        server.url, server.keys = f"http://127.0.0.1:{server.server_port}", []
        yield server


@pytest.fixture
def guarded(serve_text, origin):
    def start(route="", site=""):
        listener = 'listener = [{ address = "127.0.0.1:0" }]'
        node = serve_text(
            f'{listener}\n[[site]]\nhosts = ["*"]\n{site}\n[[site.route]]\npath = "/"\norigins = ["{origin.url}"]\n{route}'
        )

        def get(path="/", identity=None, **options):
            tls = ssl.create_default_context(cafile=node.ca)
            if identity:
                tls.load_cert_chain(identity.with_suffix(".pem"), identity.with_suffix(".key"))
            return httpx2.get(f"https://{node.address}{path}", verify=tls, trust_env=False, **options)

        return get

    return start


def test_a_password_admits_its_user_alone(guarded, tmp_path):
    hashed = {word: bcrypt.hashpw(word.encode(), bcrypt.gensalt(4)).decode() for word in ("a:1", "密码")}
    lines = f"# staff\r\nann:{hashed['a:1'].replace('$2b', '$2y')}\r\n\r\n张伟:{hashed['密码']}\r\n"
    (tmp_path / "users").write_text(lines)
    get = guarded('basic_auth = "users"')
    assert get().headers["www-authenticate"].startswith("Basic ")
    seen = get(auth=("ann", "a:1"), headers={"x-key-name": "root"}).json()
    assert seen["x-key-name"] == "ann" and "authorization" not in seen
    assert get(auth=("张伟", "密码")).status_code == 200
    for wrong in (("ann", "a"), ("ann", ""), ("ann", "密码"), ("nobody", "a:1")):
        assert get(auth=wrong).status_code == 401


def test_a_token_must_be_the_issuers_own_for_this_audience_and_current(guarded, origin):
    keys = {"RS256": rsa.generate_private_key(65537, 2048), "ES256": ec.generate_private_key(ec.SECP256R1())}
    keys["EdDSA"] = ed25519.Ed25519PrivateKey.generate()

    def publish(name):
        origin.keys.append({**jwt.get_algorithm_by_name(name).to_jwk(keys[name].public_key(), True), "kid": name})

    def ask(name="RS256", key=None, **changes):
        claims = {"iss": "https://id.test", "aud": "shop", "user": "ann", "exp": time.time() + 600, **changes}
        claims = {name: value for name, value in claims.items() if value}
        token = jwt.encode(claims, key or keys.get(name), name, {"kid": name if name in keys else "RS256"})
        return get(headers={"authorization": f"Bearer {token}", "x-user": "root"})

    publish("RS256")
    publish("ES256")
    origin.keys[0]["n"] = (
        base64.urlsafe_b64encode(b"\0" + jwt.utils.base64url_decode(origin.keys[0]["n"])).decode().rstrip("=")
    )
    get = guarded(
        f'jwt = {{ jwks = "{origin.url}/jwks", issuer = "https://id.test", audience = "shop", claims.x-user = "user" }}'
    )
    assert [ask(name).json()["x-user"] for name in ("RS256", "ES256")] == ["ann", "ann"]
    assert "x-user" not in ask(user=None).json()
    assert ask(user=["a,admin", "b"]).json()["x-user"] == "a%2Cadmin,b"
    refused = [get(), ask("none"), ask("HS256", origin.keys[0]["n"]), ask(key=rsa.generate_private_key(65537, 2048))]
    refused += [ask(exp=time.time() - 600), ask(exp=None), ask(nbf=time.time() + 600), ask(aud="other"), ask(aud=None)]
    refused += [
        ask(iss="https://other.test"),
        ask("EdDSA"),
        ask(user="root "),
        ask(user=["a", " root"]),
        ask(user="ro\not"),
    ]
    assert [it.status_code for it in refused] == [401] * len(refused)

    publish("EdDSA")
    eventually(lambda: ask("EdDSA").is_success)

    # The unknown key id makes the node fetch the set, which withdraws every key.
    origin.keys.clear()
    keys["ES384"] = ec.generate_private_key(ec.SECP384R1())
    eventually(lambda: ask("ES384").is_error and ask().is_error)


def test_a_url_can_be_signed_as_the_manual_says(guarded, tmp_path):
    (tmp_path / "secret").write_text("s" * 32 + "\n")
    get = guarded('signed_urls.secret = { file = "secret" }')
    target = f"/film.mp4?expires={int(time.time()) + 600}"
    for secret, status in ((b"s" * 32, 200), (b"t" * 32, 403)):
        signature = base64.urlsafe_b64encode(hmac.digest(secret, f"127.0.0.1{target}".encode(), "sha256")).rstrip(b"=")
        assert get(f"{target}&signature={signature.decode()}").status_code == status


def test_a_site_admits_only_its_authoritys_unrevoked_certificates(guarded, tmp_path):
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for name, issuer in (("ca", ""), ("other", ""), ("ann", "ca"), ("bob", "ca"), ("eve", "other")):
        signed = f"-CA {issuer}.pem -CAkey {issuer}.key -addext basicConstraints=CA:FALSE" if issuer else ""
        openssl(tmp_path, f"{new} -subj /O=A,B/CN={name} -keyout {name}.key -out {name}.pem {signed}")
    openssl(tmp_path, "req -newkey rsa:2048 -nodes -subj /CN=old -keyout old.key -out old.csr")
    openssl(tmp_path, "x509 -req -in old.csr -CA ca.pem -CAkey ca.key -out old.pem")
    (tmp_path / "index").touch()
    (tmp_path / "number").write_text("01")
    (tmp_path / "ca.cnf").write_text("[ca]\ndefault_ca=a\n[a]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256")
    for action in ("-revoke bob.pem", "-gencrl -crldays 1 -out ca.crl"):
        openssl(tmp_path, f"ca -config ca.cnf -cert ca.pem -keyfile ca.key {action}")

    get = guarded(site='client_ca = "ca.pem"\nclient_crl = "ca.crl"')
    assert (
        get(identity=tmp_path / "ann", headers={"x-client-subject": "CN=root"}).json()["x-client-subject"]
        == r"CN=ann,O=A\,B"
    )
    for identity, cause in ((None, "needs a client"), (tmp_path / "bob", "revoked"), (tmp_path / "eve", "unknown")):
        reply = get(identity=identity)
        assert reply.status_code == 403 and cause in reply.text
    # OpenSSL before 3.2 makes version 1.
    reply = get(identity=tmp_path / "old")
    assert reply.is_success or "version 3" in reply.text


def test_a_revoked_intermediate_and_an_appended_list_count(guarded, tmp_path):
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for name, issuer in (("ca", ""), ("good", "ca"), ("bad", "ca"), ("ann", "good"), ("bob", "good"), ("eve", "bad")):
        signed = f"-CA {issuer}.pem -CAkey {issuer}.key" if issuer else ""
        is_leaf = issuer not in ("", "ca")
        options = f"{signed} -addext basicConstraints=CA:{'FALSE' if is_leaf else 'TRUE'}"
        openssl(tmp_path, f"{new} -subj /CN={name} -keyout {name}.key -out {name}.pem {options}")
        with (tmp_path / f"{name}.pem").open("a") as chain:
            chain.write((tmp_path / f"{issuer}.pem").read_text() if is_leaf else "")
    (tmp_path / "number").write_text("01")
    (tmp_path / "ca.cnf").write_text("[ca]\ndefault_ca=a\n[a]\ndatabase=index\ncrlnumber=number\ndefault_md=sha256")
    lists = ""
    for issuer, revoked in (("ca", ["bad"]), ("bad", []), ("good", []), ("good", ["bob"])):
        (tmp_path / "index").write_text("")
        for action in (*(f"-revoke {it}.pem" for it in revoked), "-gencrl -crldays 1 -out one.crl"):
            openssl(tmp_path, f"ca -config ca.cnf -cert {issuer}.pem -keyfile {issuer}.key {action}")
        lists += (tmp_path / "one.crl").read_text()
    (tmp_path / "all.crl").write_text(lists)

    get = guarded(site='client_ca = "ca.pem"\nclient_crl = "all.crl"')

    assert get(identity=tmp_path / "ann").is_success
    for name in ("bob", "eve"):
        reply = get(identity=tmp_path / name)
        assert reply.status_code == 403 and "revoked" in reply.text
