"""Credentials, named connections and TLS, on a scripted server in front of the Snowflake emulator."""

import base64
import ssl
import subprocess

import jwt
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from snowflake.connector.auth.keypair import AuthByKeyPair

APPEND = ["id\n1\n", "--mode", "append"]


def openssl(arguments, *paths, given=None):
    return subprocess.run(["openssl", *arguments.split(), *paths], input=given, capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def key():
    return openssl("genrsa 2048")


def login(snow):
    return snow.requests[0].json["data"]


@pytest.mark.parametrize(
    "conversion, saved",
    [
        ("pkcs8 -topk8 -nocrypt", bytes),
        ("pkcs8 -topk8 -nocrypt", lambda pem: b"\xef\xbb\xbf" + pem.replace(b"\n", b"\r\n") + b"\r\n"),
        ("pkcs8 -topk8 -nocrypt", lambda pem: pem.replace(b"\n", b"\\n")),
        ("pkcs8 -topk8 -nocrypt", base64.b64encode),
        ("pkcs8 -topk8 -nocrypt -outform DER", bytes),
        ("rsa -traditional", bytes),
        ("pkcs8 -topk8 -v2 des3 -passout pass:secret", bytes),
        ("pkcs8 -topk8 -v2 aes256 -v2prf hmacWithSHA1 -passout pass:secret", bytes),
    ],
)
def test_a_key_pair_signs_what_snowflakes_driver_would(snow, key, conversion, saved):
    (snow.folder / "key").write_bytes(saved(openssl(conversion, given=key)))
    snow.environment |= {"SNOWFLAKE_USER": "loader", "SNOWFLAKE_PRIVATE_KEY_PASSPHRASE": "secret"}
    snow.write(*APPEND, "-o", f"private_key_file={snow.folder}/key", url=snow.bare_url)
    private = load_pem_private_key(key, None)
    theirs = AuthByKeyPair(private).prepare(account="acme-main", user="loader")
    ours, theirs = (jwt.decode(token, private.public_key(), ["RS256"]) for token in (login(snow)["TOKEN"], theirs))
    assert (ours["iss"], ours["sub"]) == (theirs["iss"], theirs["sub"])
    assert login(snow)["AUTHENTICATOR"] == "SNOWFLAKE_JWT" and ours["exp"] - ours["iat"] <= 3600


@pytest.mark.parametrize(
    "conversion, passphrase, expected",
    [
        ("pkcs8 -topk8 -v2 des3 -passout pass:secret", "", "is encrypted"),
        ("pkcs8 -topk8 -v2 des3 -passout pass:secret", "other-secret", "passphrase does not open"),
        ("rsa -traditional -aes256 -passout pass:secret", "secret", "openssl pkcs8 -topk8"),
        ("rsa -pubout", "", "cannot be used"),
    ],
)
def test_a_key_that_cannot_sign_is_explained(snow, key, conversion, passphrase, expected):
    raw = openssl(conversion, given=key).decode()
    snow.environment |= {"SNOWFLAKE_USER": "u", "SNOWFLAKE_PRIVATE_KEY_RAW": raw, "PRIVATE_KEY_PASSPHRASE": passphrase}
    assert expected in snow.refusal(*APPEND, url=snow.bare_url) and not snow.requests


@pytest.mark.parametrize(
    "variables, authenticator, field",
    [
        ({"SNOWFLAKE_TOKEN": "secret\n"}, "PROGRAMMATIC_ACCESS_TOKEN", "TOKEN"),
        ({"SNOWFLAKE_TOKEN": "secret", "SNOWFLAKE_AUTHENTICATOR": "oauth"}, "OAUTH", "TOKEN"),
        ({"SNOWFLAKE_PASSWORD": "secret"}, "SNOWFLAKE", "PASSWORD"),
    ],
)
def test_tokens_and_passwords_come_from_variables(snow, variables, authenticator, field):
    snow.environment |= {"SNOWFLAKE_USER": "loader", "SNOWFLAKE_WAREHOUSE": "loading", **variables}
    snow.write(*APPEND, url=f"jdbc:{snow.bare_url}&role=etl")
    assert (login(snow)["AUTHENTICATOR"], login(snow)[field]) == (authenticator, "secret")
    assert (snow.requests[0].query["warehouse"], snow.requests[0].query["roleName"]) == ("loading", "etl")


def save_connections(snow, name="connections.toml", prefix=""):
    host, port = snow.address.split(":")
    text = f"\ufeff[{prefix}other]\r\naccount = 'other'\r\n\r\n[{prefix}main]\naccount = 'acme'\nhost = '{host}'\n"
    text += f"port = {port}\nuser = 'from_file'\npassword = 'secret'\ndatabase = 'tests'\nschema = '{snow.schema}'\n"
    (snow.folder / name).write_text(text + "client_session_keep_alive = true\n")
    (snow.folder / name).chmod(0o600)


@pytest.mark.parametrize("name, prefix", [("connections.toml", ""), ("config.toml", "connections.")])
def test_a_named_or_default_connection_is_read(snow, name, prefix):
    save_connections(snow, name, prefix)
    snow.write(*APPEND, url="snowflake://?protocol=http&connection=main")
    assert "did you mean `main`" in snow.refusal(*APPEND, url="snowflake://?connection=mian")
    snow.environment["SNOWFLAKE_DEFAULT_CONNECTION_NAME"] = "main"
    snow.write(*APPEND, url="snowflake://?protocol=http")
    assert login(snow)["LOGIN_NAME"] == "from_file" and snow.sql("SELECT COUNT(*) FROM t") == [(2,)]
    # Its password is for its own account.
    assert "no credential" in snow.refusal(*APPEND, url=snow.bare_url)
    (snow.folder / name).chmod(0o666)
    assert "chmod 600" in snow.refusal(*APPEND, url="snowflake://?protocol=http")


def test_tls_is_the_default_and_is_verified(snow):
    certificate, key = snow.folder / "certificate.pem", snow.folder / "key.pem"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    openssl(f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test {extensions}", "-out", certificate, "-keyout", key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    snow.server.socket = context.wrap_socket(snow.server.socket, server_side=True)
    url = snow.url.replace("&protocol=http", "")
    assert "certificate" in snow.refusal(*APPEND, url=url) and not snow.requests
    # The emulator's stage is plain HTTP, which a connection with TLS must not use.
    snow.environment["SSL_CERT_FILE"] = str(certificate)
    assert "could not be uploaded" in snow.refusal(*APPEND, url=url) and snow.statements("PUT")


def test_a_connection_s_proxy_is_used(snow):
    port = snow.server.server_port
    proxy = f'proxy_host = "127.0.0.1"\nproxy_port = {port}\nproxy_user = "me"\nproxy_password = "secret"\n'
    file = snow.folder / "connections.toml"
    login = 'account = "a"\nhost = "127.0.0.1"\nport = 1\nuser = "u"\npassword = "hunter2"\n'
    file.write_text(f"[default]\n{login}{proxy}")
    file.chmod(0o600)
    snow.on("/session/v1/login-request", {"success": False, "code": "390100", "message": "seen by the proxy"})
    assert "seen by the proxy" in snow.refusal(*APPEND, url="snowflake://?protocol=http")
    assert snow.requests[0].target.startswith("http://127.0.0.1:1/")
    assert snow.requests[0].headers["proxy-authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()
