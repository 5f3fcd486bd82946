"""TLS and SASL, on a real broker with certificates made for the run."""

import base64
import logging
import os
import subprocess
import sys
import time
import uuid
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import pytest
from kafka.net.transport import KafkaSSLTransport

from streamrasch.core.errors import InputError, StreamraschError
from streamrasch.kafka.connection import CLIENTS, KafkaSettings, connect
from streamrasch.kafka.ports import Unavailable
from tests.broker import Broker, free_port, patiently, read, until
from tests.kafka.token_endpoint import CLIENT_SECRET, SCOPE, TokenEndpoint, unsigned_token
from tests.support import need_program

MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
PASSWORD = "correct-horse-battery"
KEY_PASSWORD = "staple-for-the-key"


def make_certificate(folder, name, *options):
    """A self-signed certificate for loopback: its own authority."""
    command = [
        need_program("openssl", "install OpenSSL"),
        "req",
        "-x509",
        "-days",
        "2",
        "-subj",
        f"/CN={name}",
    ]
    command += [
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-addext",
        "subjectAltName=IP:127.0.0.1",
    ]
    command += ["-keyout", f"{name}.key", "-out", f"{name}.pem", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


class Secured:
    def __init__(self, folder):
        self.folder = folder
        self.ports = {protocol: free_port() for protocol in ("SSL", "SASL_SSL", "SASL_PLAINTEXT")}
        make_certificate(folder, "broker", "-nodes")
        make_certificate(folder, "client", "-passout", f"pass:{KEY_PASSWORD}")
        (folder / "both.pem").write_text(
            (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
        )

    def broker(self):
        modules = "org.apache.kafka.common.security"
        logins = dict.fromkeys(MECHANISMS, f"{modules}.scram.ScramLoginModule required;")
        logins["PLAIN"] = f'{modules}.plain.PlainLoginModule required user_ada="{PASSWORD}";'
        # Kafka's own validator for tests checks a token's expiry and scope, but no signature.
        logins["OAUTHBEARER"] = (
            f'{modules}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker" '
            f'unsecuredValidatorRequiredScope="{SCOPE}";'
        )
        settings = {
            "auto.create.topics.enable": "true",  # as most clusters have it
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.folder / "both.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.folder / "client.pem",
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(logins),
            # With any value here, the broker ends a session when its token expires.
            "connections.max.reauth.ms": 3_600_000,
        }
        for listener in ("sasl_ssl", "sasl_plaintext"):
            for mechanism, login in logins.items():
                settings[f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"] = login
        options = [f"--set={key}={value}" for key, value in settings.items()]
        options += [f"--add-scram={scram}=[name=ada,password={PASSWORD}]" for scram in MECHANISMS[1:]]
        for protocol, port in self.ports.items():
            options += ["--listener", protocol, port]
        return Broker(self.folder / "kafka", *options)

    def settings(self, protocol, client=CLIENTS[0], host="127.0.0.1", **changes):
        security = {"protocol": protocol.lower()}
        if protocol.endswith("SSL"):
            security["ca_file"] = str(self.folder / "broker.pem")
        if protocol == "SSL":
            security["cert_file"], security["key_file"] = (
                str(self.folder / f"client.{x}") for x in ("pem", "key")
            )
            security["key_password"] = KEY_PASSWORD
        elif changes.get("mechanism", "PLAIN") in MECHANISMS:
            security |= {"username": "ada", "password": PASSWORD}
        return KafkaSettings.of(f"{host}:{self.ports[protocol]}", client, security | changes)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    secured = Secured(tmp_path_factory.mktemp("secured"))
    with secured.broker():
        yield secured


def refusal(settings):
    with pytest.raises(StreamraschError) as raised, closing(connect(settings)) as cluster:
        patiently(cluster.describe, "t")
    return raised.value


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    ("protocol", "mechanism"),
    [("SSL", "PLAIN"), ("SASL_PLAINTEXT", "SCRAM-SHA-256"), *(("SASL_SSL", name) for name in MECHANISMS)],
)
def test_records_pass_and_no_secret_is_logged(secured, client, protocol, mechanism, caplog, capfd):
    caplog.set_level(logging.INFO)
    settings, topic = secured.settings(protocol, client, mechanism=mechanism), uuid.uuid4().hex
    with closing(connect(settings)) as cluster:
        patiently(cluster.create_topic, topic, 1, False)
        with closing(patiently(cluster.sink)) as sink, closing(patiently(cluster.source, topic)) as source:
            source.assign({0: 0})
            sink.send(topic, [b"k"], [bytes(200_000)])
            assert sink.flush(30) and read(source, 1)[0].value == bytes(200_000)
    said = caplog.text + "".join(capfd.readouterr()) + repr(settings)
    assert PASSWORD not in said and KEY_PASSWORD not in said


@pytest.mark.parametrize("mechanism", MECHANISMS[:2])
def test_a_wrong_password_is_final_and_is_not_repeated(secured, mechanism):
    error = refusal(secured.settings("SASL_SSL", mechanism=mechanism, password="wrong-but-secret"))
    assert "did not accept the username and password" in str(error) and "wrong-but" not in str(error)


def test_a_wrong_password_is_named_even_if_the_broker_has_hung_up_when_its_answer_is_read(
    secured, monkeypatch
):
    read_now = KafkaSSLTransport._sock_recv
    monkeypatch.setattr(KafkaSSLTransport, "_sock_recv", lambda self: time.sleep(0.05) or read_now(self))
    error = refusal(secured.settings("SASL_SSL", mechanism="PLAIN", password="wrong"))
    assert "did not accept the username and password" in str(error)


def test_a_certificate_from_another_authority_or_for_another_name_is_refused(secured):
    for changes in ({"ca_file": str(secured.folder / "client.pem")}, {"host": "localhost"}):
        assert "cannot trust the certificate" in str(refusal(secured.settings("SASL_SSL", **changes)))


def test_files_that_cannot_be_loaded_are_named(secured):
    assert "key_password" in str(refusal(secured.settings("SSL", key_password="wrong")))
    assert "holds no PEM" in str(refusal(secured.settings("SSL", ca_file=str(secured.folder / "client.key"))))


def test_plain_text_on_a_tls_port_points_to_the_settings(secured):
    settings = KafkaSettings(f"127.0.0.1:{secured.ports['SSL']}")
    with pytest.raises(Unavailable, match="security settings"), closing(connect(settings)) as cluster:
        cluster.describe("t")


@pytest.mark.parametrize("client", CLIENTS)
def test_no_client_creates_a_topic_by_asking_for_it(secured, client):
    with closing(connect(secured.settings("SSL", client))) as cluster:
        with closing(patiently(cluster.sink)) as sink, closing(patiently(cluster.source, "absent")) as source:
            source.assign({0: 0})
            sink.send("absent", [b"k"], [b"v"])
            assert not source.poll(0.3, 1) and not sink.flush(0.3)
        assert patiently(cluster.describe, "absent") is None


@pytest.fixture
def endpoint(secured, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with TokenEndpoint(secured.folder / "both.pem") as endpoint:
        yield endpoint


def with_oauth(secured, endpoint, client=CLIENTS[0], protocol="SASL_SSL", **changes):
    login = {"token_url": endpoint.url, "client_id": "ada", "client_secret": CLIENT_SECRET, "scope": SCOPE}
    return secured.settings(protocol, client, mechanism="oauthbearer", **login | changes)


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize(
    "meanwhile", ["busy", *(pytest.param(way, marks=pytest.mark.slow) for way in ("idle", "outage"))]
)
def test_records_pass_while_tokens_expire(secured, endpoint, client, meanwhile, caplog, capfd):
    caplog.set_level(logging.INFO)
    endpoint.lifetime_s = 2 if client == "kafka-python" else 4  # librdkafka looks at it once a second
    settings = with_oauth(secured, endpoint, client, extensions="logicalCluster=lkc-1, identityPoolId=p")
    topic = uuid.uuid4().hex
    with closing(connect(settings)) as cluster:
        patiently(cluster.create_topic, topic, 1, False)
        with (
            closing(patiently(cluster.sink, topic)) as sink,
            closing(patiently(cluster.source, topic)) as source,
        ):
            source.assign({0: 0})

            def round_trip():
                sink.send(topic, [b"k"], [value := uuid.uuid4().bytes])
                assert sink.flush(30) and [record.value for record in read(source, 1)] == [value]

            round_trip()
            all_expired_at = time.time() + endpoint.lifetime_s + 0.2
            if meanwhile == "idle":
                until(lambda: time.time() > all_expired_at + 1)
            if meanwhile == "outage":
                endpoint.status = 503
                until(lambda: source.poll(0.1, 1) or sink.in_flight() or time.time() > all_expired_at + 2)
                endpoint.status, endpoint.lifetime_s = 200, 60
            until(lambda: round_trip() or time.time() > all_expired_at)
            round_trip()
            assert patiently(cluster.describe, topic)
    assert 2 <= len(endpoint.issued) < 20  # renewed, but not for each connection
    said = caplog.text + "".join(capfd.readouterr()) + repr(settings)
    assert [secret for secret in (CLIENT_SECRET, *endpoint.issued) if secret in said] == []


@pytest.mark.slow
def test_a_refusal_by_the_endpoint_or_the_broker_is_final_and_quotes_no_secret(secured, endpoint):
    error = refusal(with_oauth(secured, endpoint, client_secret="wrong-but-secret"))
    assert "refused with HTTP 401" in str(error) and "wrong-but" not in str(error)
    error = refusal(with_oauth(secured, endpoint, scope="another"))
    assert str(error).endswith("did not accept the token") and not isinstance(error, Unavailable)
    error = refusal(with_oauth(secured, endpoint, protocol="SASL_PLAINTEXT"))  # so there is no ca_file
    assert "cannot trust the certificate of the token endpoint" in str(error)


@pytest.mark.parametrize(
    ("status", "message"), [(302, "refused with HTTP 302"), (202, "holds no usable access_token")]
)
def test_an_answer_that_is_no_token_is_named_and_no_redirect_is_followed(secured, endpoint, status, message):
    endpoint.status = status
    assert message in str(refusal(with_oauth(secured, endpoint))) and endpoint.n_requests == 1


@pytest.mark.parametrize("client", CLIENTS)
def test_an_endpoint_that_is_down_is_waited_for(secured, endpoint, client):
    endpoint.status = 503
    with closing(connect(with_oauth(secured, endpoint, client))) as cluster:
        with pytest.raises(Unavailable, match="token endpoint failed with HTTP 503"):
            cluster.sink()
        endpoint.status = 200
        patiently(cluster.sink).close()


def test_the_old_token_serves_until_it_expires(secured, endpoint, monkeypatch):
    from streamrasch.kafka.tokens import Tokens

    tokens = Tokens(with_oauth(secured, endpoint))
    first, endpoint.status = tokens.current(), 503
    monkeypatch.setattr(time, "time", lambda: first.expires_at - 1)
    assert tokens.current() == first and endpoint.n_requests == 2
    monkeypatch.setattr(time, "time", lambda: first.expires_at)
    with pytest.raises(Unavailable):
        tokens.current()


@pytest.fixture
def msk(secured, monkeypatch, tmp_path):
    """Settings for MSK, with invented credentials. Signing is local, and no other source of them is asked."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "INVENTED")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", PASSWORD)
    return lambda *client: secured.settings(
        "SASL_SSL", *client, mechanism="AWS_MSK_IAM", aws_region="eu-west-1"
    )


def test_the_token_for_msk_is_signed_by_aws_and_offered_to_the_broker(msk):
    from streamrasch.kafka.tokens import Tokens

    token = Tokens(msk()).current()
    query = parse_qs(urlsplit(base64.urlsafe_b64decode(token.value + "==").decode()).query)
    assert query["Action"] == ["kafka-cluster:Connect"] and query["X-Amz-Signature"]
    assert query["X-Amz-Credential"][0].split("/")[::2] == ["INVENTED", "eu-west-1", "aws4_request"]
    assert 0 < token.expires_at - time.time() <= 900
    assert str(refusal(msk())).endswith("did not accept the token")  # Apache Kafka cannot check it


@pytest.mark.parametrize("client", CLIENTS)
def test_records_pass_with_a_token_from_the_signer_that_the_broker_can_check(msk, client, monkeypatch):
    signed = unsigned_token(SCOPE, 60), 1000 * (time.time() + 60)
    monkeypatch.setattr("aws_msk_iam_sasl_signer.MSKAuthTokenProvider.generate_auth_token", lambda _: signed)
    with closing(connect(msk(client))) as cluster:
        patiently(cluster.create_topic, topic := uuid.uuid4().hex, 1, False)
        with closing(patiently(cluster.sink)) as sink:
            sink.send(topic, [b"k"], [b"v"])
            assert sink.flush(30)


def test_missing_credentials_or_a_missing_signer_are_named(msk, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(Unavailable, match="none were found"), closing(connect(msk())) as cluster:
        cluster.describe("t")
    monkeypatch.setitem(sys.modules, "aws_msk_iam_sasl_signer", None)
    assert "streamrasch[msk]" in str(refusal(msk()))


OAUTH = {"protocol": "SASL_SSL", "mechanism": "OAUTHBEARER", "client_id": "ada", "client_secret": PASSWORD}
URL = "https://login.invalid/token"


@pytest.mark.parametrize(
    ("security", "message"),
    [
        ({"pasword": PASSWORD}, "not a security setting"),
        ({"password": 1234}, "must be text"),
        ({"protocol": PASSWORD}, "must be one of"),
        ({"username": "ada", "password": PASSWORD}, "needs the security protocol SASL_SSL"),
        ({"protocol": "SASL_SSL", "username": "ada"}, "needs a username and a password"),
        ({"ca_file": __file__}, "needs the security protocol SSL"),
        ({"protocol": "SSL", "cert_file": __file__}, "go together"),
        ({"protocol": "SSL", "ca_file": "absent.pem"}, "cannot read the ca_file"),
        (OAUTH, "needs token_url"),
        (OAUTH | {"token_url": f"https://ada:{PASSWORD}@login.invalid/"}, "token_url must be like"),
        (OAUTH | {"token_url": "file:///token"}, "token_url must be like"),
        (OAUTH | {"token_url": URL, "extensions": "a=b\x01c=d"}, "must be NAME=VALUE"),
        (OAUTH | {"token_url": URL, "password": PASSWORD}, "takes no username or password"),
        ({"client_secret": PASSWORD}, "needs the mechanism OAUTHBEARER"),
        ({"mechanism": "AWS_MSK_IAM"}, "needs a SASL security protocol"),
        ({"protocol": "SASL_SSL", "mechanism": "AWS_MSK_IAM"}, "needs aws_region"),
    ],
)
def test_settings_that_would_not_protect_are_refused(security, message):
    with pytest.raises(InputError, match=message) as raised:
        KafkaSettings.of("broker.invalid:1", CLIENTS[0], security)
    assert PASSWORD not in str(raised.value)
