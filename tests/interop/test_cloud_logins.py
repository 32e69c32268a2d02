"""Whose credentials reach which server. The stores and the token services are test doubles, but for MinIO."""

import base64
import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

FAR = "2099-01-01T00:00:00Z"
AZURE_KEY = base64.b64encode(b"secret-key").decode()


class Cloud:
    """A server that notes each request, and answers those whose path it knows. It finds every store empty."""

    def __init__(self, home):
        self.home, self.requests, self.answers = home, [], {}
        cloud = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                cloud.requests.append((self.path, {name.lower(): own for name, own in self.headers.items()}, body))
                empty = "<EnumerationResults><Blobs/></EnumerationResults>" if "comp=list" in self.path else "<List/>"
                reply = cloud.answers.get(urlsplit(self.path).path, empty).encode()
                self.send_response(200)
                self.send_header("Content-Length", len(reply))
                self.end_headers()
                self.wfile.write(reply)

            do_GET = do_POST = answer

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def save(self, name, text):
        (self.home / name).parent.mkdir(parents=True, exist_ok=True)
        (self.home / name).write_text(text)
        return str(self.home / name)

    def check(self, url, *options, **variables):
        """The path and the headers of the last request, or else the error."""
        # A client that looked for the machine's own role would get no further than this server.
        fence = {"AWS_EC2_METADATA_DISABLED": "true", "ALL_PROXY": self.url, "NO_PROXY": "127.0.0.1"}
        environment = {"HOME": self.home, "PATH": f"{self.home}:{os.environ['PATH']}", **fence, **variables}
        command = [os.environ["MERGESINK"], "check", url, "-vv", *[word for own in options for word in ("-o", own)]]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert "secret-" not in done.stdout + done.stderr
        return done.stderr if done.returncode else self.requests[-1][:2]


@pytest.fixture
def cloud(tmp_path):
    cloud = Cloud(tmp_path)
    yield cloud
    cloud.server.shutdown()


def signer(request):
    """The key's id and the region of a request to AWS, and its session token."""
    key, _, region = request[1]["authorization"].split("Credential=")[1].split("/")[:3]
    return key, region, request[1].get("x-amz-security-token")


def aws_keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = secret-{name}\n"


def test_a_profile_gives_keys_a_region_and_an_endpoint_on_a_real_server(cloud, bucket):
    keys = "".join(f"{name} = {value}\n" for name, value in bucket.keys.items())
    cloud.save(".aws/credentials", f"[default]\n{aws_keys('other')}[lake]\n{keys}")
    cloud.save(
        ".aws/config", f"[profile lake]\nservices = own\n[services own]\ns3 =\n  endpoint_url = {bucket.server}\n"
    )
    feed = cloud.save("a.csv", "id\n1\n")
    command = [os.environ["MERGESINK"], "write", feed, "--to", f"s3://{bucket.name}/t", "--mode", "append"]
    fence = {"AWS_EC2_METADATA_DISABLED": "true", "HTTPS_PROXY": cloud.url}
    subprocess.run(command, env={"HOME": cloud.home, "AWS_PROFILE": "lake", **fence}, check=True)
    bucket.client.head_object(Bucket=bucket.name, Key=f"t/_delta_log/{0:020}.json")


def test_options_beat_variables_and_those_beat_profiles(cloud):
    cloud.save(".aws/credentials", f"[default]\n{aws_keys('usual')}[lake]\n{aws_keys('lake')}")
    profiles = [("default", "eu-west-1"), ("profile lake", "eu-north-1")]
    cloud.save(
        ".aws/config", "".join(f"[{name}]\nregion = {own}\nendpoint_url = {cloud.url}\n" for name, own in profiles)
    )
    shell = {"AWS_ACCESS_KEY_ID": "shell", "AWS_SECRET_ACCESS_KEY": "secret-shell", "AWS_SESSION_TOKEN": "stray"}
    assert signer(cloud.check("s3://b/t")) == ("usual", "eu-west-1", None)
    assert signer(cloud.check("s3://b/t", AWS_PROFILE="lake")) == ("lake", "eu-north-1", None)
    assert signer(cloud.check("s3://b/t", AWS_PROFILE="lake", **shell)) == ("shell", "eu-north-1", "stray")
    assert signer(cloud.check("s3://b/t", "aws_profile=lake", **shell)) == ("lake", "eu-north-1", None)
    given = ["aws_access_key_id=given", "aws_secret_access_key=secret-given", f"aws_endpoint={cloud.url}/given"]
    request = cloud.check("s3://b/t", *given, AWS_ENDPOINT_URL_S3=f"{cloud.url}/shell", **shell)
    assert signer(request) == ("given", "us-east-1", None) and request[0].startswith("/given/b")
    assert cloud.check("s3://b/t", AWS_ENDPOINT_URL_S3=f"{cloud.url}/shell", **shell)[0].startswith("/shell/b")
    assert "no AWS profile `lak`" in cloud.check("s3://b/t", AWS_PROFILE="lak")


def test_a_profile_may_assume_a_role_or_sign_in_once_for_all(cloud):
    cloud.save(".aws/credentials", f"[base]\n{aws_keys('base')}")
    cloud.save(
        ".aws/config",
        "[profile role]\nrole_arn = arn:aws:iam::123456789012:role/loader\nsource_profile = base\n"
        "[profile sso]\nsso_session = firm\nsso_account_id = 123456789012\nsso_role_name = loader\n"
        "[sso-session firm]\nsso_start_url = https://firm.invalid/start\nsso_region = eu-west-1\n",
    )
    token = json.dumps({"accessToken": "secret-sso", "expiresAt": FAR})
    cloud.save(f".aws/sso/cache/{hashlib.sha1(b'firm').hexdigest()}.json", token)
    keys = (
        f"<AccessKeyId>role</AccessKeyId><SecretAccessKey>secret-role</SecretAccessKey><Expiration>{FAR}</Expiration>"
    )
    result = f"<AssumeRoleResult><Credentials>{keys}<SessionToken>a</SessionToken></Credentials></AssumeRoleResult>"
    keys = {"accessKeyId": "sso", "secretAccessKey": "secret-key", "sessionToken": "b", "expiration": 4_000_000_000_000}
    cloud.answers = {
        "/": f"<AssumeRoleResponse>{result}</AssumeRoleResponse>",
        "/federation/credentials": json.dumps({"roleCredentials": keys}),
    }
    assert signer(cloud.check("s3://b/t", AWS_PROFILE="role", AWS_ENDPOINT_URL=cloud.url)) == ("role", "us-east-1", "a")
    assert signer(cloud.requests[0])[0] == "base"
    assert signer(cloud.check("s3://b/t", AWS_PROFILE="sso", AWS_ENDPOINT_URL=cloud.url)) == ("sso", "us-east-1", "b")


def test_azure_takes_a_connection_string_and_an_option_beats_it(cloud):
    text = f"DefaultEndpointsProtocol=http;AccountName=acct;AccountKey={AZURE_KEY};BlobEndpoint={cloud.url}/acct;"
    path, headers = cloud.check("az://c/t", AZURE_STORAGE_CONNECTION_STRING=text)
    assert path.startswith("/acct/c?") and headers["authorization"].startswith("SharedKey acct:")
    path, headers = cloud.check("az://c/t", "sas_token=sv=1&sig=given", AZURE_STORAGE_CONNECTION_STRING=text)
    assert "sig=given" in path and "authorization" not in headers
    assert "another account" in cloud.check("abfss://c@other.dfs.core.windows.net/t", f"connection_string={text}")


def test_azure_takes_the_login_of_az(cloud):
    cloud.save(".azure/azureProfile.json", '\ufeff{"subscriptions": [{"id": "1"}]}')
    token = {"accessToken": "secret-az", "expiresOn": "2099-01-01 00:00:00.000000", "tokenType": "Bearer"}
    os.chmod(cloud.save("az", f"#!/bin/sh\necho '{json.dumps(token)}'\n"), 0o755)
    _, headers = cloud.check("az://c/t", f"endpoint={cloud.url}/acct", AZURE_STORAGE_ACCOUNT="acct")
    assert headers["authorization"] == "Bearer secret-az"


@pytest.mark.parametrize("impersonates", [False, True])
def test_google_takes_an_external_account(cloud, impersonates):
    cloud.answers = {
        "/own": '{"value": "secret-own"}',
        "/exchange": '{"access_token": "secret-exchanged", "expires_in": 3600}',
        "/impersonate": json.dumps({"accessToken": "secret-impersonated", "expireTime": FAR}),
    }
    as_json = {"type": "json", "subject_token_field_name": "value"}
    account = {"type": "external_account", "audience": "pool", "subject_token_type": "jwt"}
    account |= {"token_url": f"{cloud.url}/exchange", "credential_source": {"file": cloud.save("own", "secret-own\n")}}
    if impersonates:
        account["credential_source"] = {"url": f"{cloud.url}/own", "headers": {"X-Job": "1"}, "format": as_json}
        account["service_account_impersonation_url"] = f"{cloud.url}/impersonate"
    file = cloud.save("account.json", json.dumps(account))
    _, headers = cloud.check("gs://b/t", f"base_url={cloud.url}", GOOGLE_APPLICATION_CREDENTIALS=file)
    assert headers["authorization"] == f"Bearer secret-{'impersonated' if impersonates else 'exchanged'}"
    [form] = [dict(parse_qsl(body)) for path, _, body in cloud.requests if path == "/exchange"]
    assert (form["subject_token"], form["audience"]) == ("secret-own", "pool")
    assert cloud.requests[0][1].get("x-job") == ("1" if impersonates else None)
