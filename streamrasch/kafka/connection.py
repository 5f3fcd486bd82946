"""Reaching a real cluster: the settings, which are the same for both client libraries, and `connect`."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from streamrasch.core.errors import InputError, quote

if TYPE_CHECKING:  # Every command reads these settings, and the ports bring numba with them.
    from streamrasch.kafka.ports import Cluster

CLIENTS = ("kafka-python", "confluent-kafka")
PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
OAUTH = "OAUTHBEARER"
MSK_IAM = "AWS_MSK_IAM"  # to the broker this is OAUTHBEARER too, with a token that AWS's signer makes
PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
MECHANISMS = (*PASSWORD_MECHANISMS, OAUTH, MSK_IAM)
_MAX_PORT = 65535

# The keys that only one mechanism reads: those that it needs, and those that it may have.
_TOKEN_KEYS = {
    OAUTH: (("token_url", "client_id", "client_secret"), ("scope", "extensions")),
    MSK_IAM: (("aws_region",), ()),
}
_TOKEN_URL = re.compile(
    r"https?://([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[\da-f:]+\])(:\d{1,5})?(/[!-~]*)?", re.ASCII
)
_EXTENSION = re.compile(r"([A-Za-z]+)=([!-~]+)")


@dataclass(frozen=True)
class KafkaSettings:
    """Every field after `client` is a key of the config file's security section."""

    servers: str  # HOST:PORT, separated by commas
    client: str = CLIENTS[0]
    protocol: str = "PLAINTEXT"
    ca_file: str | None = None  # PEM; without it, the system's authorities are trusted
    cert_file: str | None = None  # PEM, for a broker that asks for the client's certificate
    key_file: str | None = None
    key_password: str | None = field(default=None, repr=False)
    mechanism: str = "PLAIN"
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    token_url: str | None = field(default=None, repr=False)  # its query may hold a key
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    scope: str | None = None
    extensions: str | None = None  # NAME=VALUE, separated by commas; they go to the broker with the token
    aws_region: str | None = None

    @classmethod
    def of(cls, servers: str, client: str, security: Mapping[str, Any]) -> "KafkaSettings":
        """Settings from the config file's security section. Errors quote no value, as it may be a secret."""
        for key, value in security.items():
            if key not in SECURITY_KEYS:
                raise InputError(f"{quote(key)} is not a security setting; use {', '.join(SECURITY_KEYS)}")
            if not isinstance(value, str):
                raise InputError(f"the security setting {key} must be text, in quotes")
        upper = {key: security[key].upper() for key in ("protocol", "mechanism") if key in security}
        return cls(servers, client, **{**security, **upper})

    def __post_init__(self) -> None:
        for name, choices in (("client", CLIENTS), ("protocol", PROTOCOLS), ("mechanism", MECHANISMS)):
            if getattr(self, name) not in choices:
                raise InputError(f"the Kafka {name} must be one of {', '.join(choices)}")
        for server in self.server_list:
            host, _, port = server.rpartition(":")
            is_port = port.isascii() and port.isdigit() and len(port) <= len(str(_MAX_PORT))
            is_port = is_port and 0 < int(port) <= _MAX_PORT
            if not (host and is_port) or "/" in host or "@" in host:
                # The message does not quote the server, which may be a URL with a password in it.
                raise InputError("the bootstrap servers must be HOST:PORT, separated by commas")

        # A setting that the protocol ignores would leave a user believing that they are protected.
        files = {name: path for name in ("ca_file", "cert_file", "key_file") if (path := getattr(self, name))}
        if files and not self.tls:
            raise InputError(f"{next(iter(files))} needs the security protocol SSL or SASL_SSL")
        if (self.username or self.password) and not self.sasl:
            raise InputError("a username or password needs the security protocol SASL_SSL or SASL_PLAINTEXT")
        self._check_token_keys()
        if self.sasl and not self.uses_tokens and not (self.username and self.password):
            raise InputError(f"the security protocol {self.protocol} needs a username and a password")
        if bool(self.cert_file) != bool(self.key_file):
            raise InputError("cert_file and key_file go together; they may name the same file")
        for name, path in files.items():
            if not os.access(path, os.R_OK):
                raise InputError(f"cannot read the {name} {path}")

    def _check_token_keys(self) -> None:
        for mechanism, (needed, optional) in _TOKEN_KEYS.items():
            is_chosen = self.sasl and self.mechanism == mechanism
            for key in (*needed, *optional):
                if getattr(self, key) and not is_chosen:
                    raise InputError(f"{key} needs the mechanism {mechanism}, and a SASL security protocol")
                if is_chosen and key in needed and not getattr(self, key):
                    raise InputError(f"the mechanism {mechanism} needs {', '.join(needed)}")
        if self.uses_tokens and not self.sasl:
            raise InputError(
                f"the mechanism {self.mechanism} needs a SASL security protocol, such as SASL_SSL"
            )
        if self.uses_tokens and (self.username or self.password):
            raise InputError(f"the mechanism {self.mechanism} takes no username or password")
        if self.token_url and not _TOKEN_URL.fullmatch(self.token_url):
            raise InputError("token_url must be like https://HOST/PATH, with no password in it")
        if self.extensions and len(self.extension_map) != len(self.extensions.split(",")):
            raise InputError("extensions must be NAME=VALUE, separated by commas, with each name once")

    @property
    def extension_map(self) -> dict[str, str]:
        pairs = (_EXTENSION.fullmatch(pair.strip()) for pair in (self.extensions or "").split(","))
        return {pair[1]: pair[2] for pair in pairs if pair}

    @property
    def uses_tokens(self) -> bool:
        return self.mechanism in _TOKEN_KEYS

    @property
    def sasl_mechanism(self) -> str | None:
        """The mechanism as the broker knows it."""
        if not self.sasl:
            return None
        return OAUTH if self.uses_tokens else self.mechanism

    @property
    def server_list(self) -> list[str]:
        return [server.strip() for server in self.servers.split(",")]

    @property
    def tls(self) -> bool:
        return self.protocol.endswith("SSL")

    @property
    def sasl(self) -> bool:
        return self.protocol.startswith("SASL")


SECURITY_KEYS = tuple(f.name for f in fields(KafkaSettings) if f.name not in ("servers", "client"))


def connect(settings: KafkaSettings) -> "Cluster":
    """A `Cluster` with these settings. No broker is contacted until one of its methods is called."""
    # Imported here because kafka-python is slow to import, and the demo and the file commands never need it.
    from streamrasch.kafka.clients.cluster import KafkaCluster

    return KafkaCluster(settings)
