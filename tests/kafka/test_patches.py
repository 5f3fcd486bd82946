"""The private and undocumented names of kafka-python: each is still there, and only `patches` uses them.

These tests need no broker. They read `patches` as text and never import it, so that a name that has moved
fails its own case, and not the whole file.
"""

import ast
import inspect
import pkgutil
import socket
from contextlib import ExitStack
from operator import attrgetter
from pathlib import Path

import kafka
import kafka.admin
import pytest

import streamrasch

PACKAGE = Path(streamrasch.__file__).parent
CLIENTS = PACKAGE / "kafka" / "clients"
PATCHES = CLIENTS / "patches.py"

BATCH = "kafka.record.default_records:DefaultRecordBatch"
NETWORK = "kafka.net.compat:KafkaNetClient"
MANAGER = "kafka.net.manager:KafkaConnectionManager"
ASSIGNOR = "kafka.coordinator.assignors.cooperative_sticky:CooperativeStickyAssignor"

# Each name is "module:attribute", or else a path from one of the objects that the `live` fixture makes. Where
# `patches` passes or takes arguments by position, the value lists the leading parameters.
NAMES = {
    # Connecting
    "kafka.net.selector:NetworkSelector": None,
    NETWORK: "net manager",
    f"{NETWORK}.await_ready": "self node_id timeout_ms",
    f"{NETWORK}.close": None,
    MANAGER: "net",
    f"{MANAGER}._connect": "self node conn",
    f"{MANAGER}._build_transport": "self node",
    "kafka.net.transport:KafkaTCPTransport._sock_recv": "self",
    "manager.cluster.config": None,
    "connection.init_future.add_callback": None,
    "connection.init_future.add_errback": None,
    "kafka.net.sasl.oauth:AbstractTokenProvider": None,
    "kafka.net.sasl.oauth:AbstractTokenProvider.token": "self",
    "kafka.net.sasl.oauth:AbstractTokenProvider.extensions": "self",
    # Reading
    "kafka.consumer.fetcher:Fetcher.PartitionRecords._contains_abort_marker": "self batch",
    "kafka.consumer.fetcher:Fetcher.PartitionRecords": "fetch_offset tp records",
    "consumer._fetcher.PartitionRecords": None,
    "kafka.record.memory_records:MemoryRecords.next_batch": None,
    "kafka.record.default_records:DefaultRecord": (
        "size_in_bytes offset timestamp timestamp_type key value headers"
    ),
    BATCH: None,
    f"{BATCH}.__iter__": None,
    "batch._maybe_uncompress": None,
    "batch._buffer": None,
    "batch._pos": None,
    "batch.size_in_bytes": None,
    "batch.base_offset": None,
    "batch.last_offset": None,
    "batch.records_count": None,
    "batch.first_timestamp": None,
    "batch.max_timestamp": None,
    "batch.timestamp_type": None,
    "batch.LOG_APPEND_TIME": None,
    # Writing
    "producer._accumulator._tp_lock": "tp",
    "producer._accumulator._batches": None,
    "producer._sender._can_split": None,
    "producer._sender.force_close": None,
    "producer._transaction_manager._supports_epoch_bump": None,
    "producer._transaction_manager.last_error": None,
    "producer._transaction_manager.maybe_add_partition_to_transaction": "topic_partition",
    "producer._closed": None,
    "waiting_batch.records.append": "timestamp key value",
    # Consumer groups
    ASSIGNOR: None,
    f"{ASSIGNOR}.metadata": "self topics",
    "assignor.member_assignment": None,
    "consumer._coordinator.group_metadata": None,
    "consumer._coordinator.need_rejoin": None,
    "consumer._coordinator.poll": "timeout_ms",
    "consumer._coordinator.heartbeat.last_receive": None,
}

# An override does nothing once kafka-python stops using it, even if the name is still defined.
USES = {
    ".await_ready(": "kafka.producer.sender",
    "self._can_split(": "kafka.producer.sender",
    "self._supports_epoch_bump(": "kafka.producer.transaction_manager",
    "self._connect": "kafka.net.manager",
    "self.PartitionRecords(": "kafka.consumer.fetcher",
    "self._contains_abort_marker(": "kafka.consumer.fetcher",
    ".next_batch()": "kafka.consumer.fetcher",
    ".metadata(": "kafka.coordinator.consumer",
    "self.member_assignment": "kafka.coordinator.assignors.cooperative_sticky",
    "self.config['allow_auto_create_topics']": "kafka.cluster",
}


class Live:
    """Real objects of kafka-python, since most of the names are set only by a constructor.

    Each is made when it is asked for, so that one that cannot be made fails only its own cases.
    """

    def __init__(self, stack):
        self.stack = stack
        silent = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        # A client that is told the broker's version does not wait for a broker.
        self.options = {"bootstrap_servers": f"127.0.0.1:{silent.getsockname()[1]}", "api_version": (3, 0)}

    def consumer(self):
        consumer = kafka.KafkaConsumer(group_id="g", enable_auto_commit=False, **self.options)
        self.stack.callback(consumer.close, autocommit=False, timeout_ms=0)
        return consumer

    def producer(self):
        producer = kafka.KafkaProducer(transactional_id="t", **self.options)
        self.stack.callback(producer.close, timeout=0)
        return producer

    def manager(self):
        return pkgutil.resolve_name(MANAGER)(self._selector(), **self.options)

    def connection(self):
        return pkgutil.resolve_name("kafka.net.connection:KafkaConnection")(self._selector())

    def assignor(self):
        return pkgutil.resolve_name(ASSIGNOR)()

    def waiting_batch(self):
        builder = pkgutil.resolve_name("kafka.record.memory_records:MemoryRecordsBuilder")(2, 0, 1000)
        kind = pkgutil.resolve_name("kafka.producer.producer_batch:ProducerBatch")
        return kind(kafka.TopicPartition("t", 0), builder)

    def batch(self):
        builder = pkgutil.resolve_name("kafka.record.memory_records:MemoryRecordsBuilder")(2, 0, 1000)
        builder.append(0, b"key", b"value")
        builder.close()
        return pkgutil.resolve_name(BATCH)(builder.buffer())

    def _selector(self):
        selector = pkgutil.resolve_name("kafka.net.selector:NetworkSelector")()
        self.stack.callback(selector.close)
        return selector


@pytest.fixture
def live():
    with ExitStack() as stack:
        yield Live(stack)


@pytest.mark.parametrize("name", NAMES)
def test_the_name_is_where_the_patches_expect_it(live, name):
    if ":" in name:
        found = pkgutil.resolve_name(name)
    else:
        owner, _, path = name.partition(".")
        found = attrgetter(path)(getattr(live, owner)())
    if NAMES[name]:
        expected = NAMES[name].split()
        assert list(inspect.signature(found).parameters)[: len(expected)] == expected


@pytest.mark.parametrize("use", USES)
def test_kafka_python_still_uses_what_is_overridden(use):
    assert use in inspect.getsource(pkgutil.resolve_name(USES[use]))


def parse(path):
    return ast.parse(path.read_text("utf-8"))


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def kafka_imports(tree):
    """All that is imported from kafka-python, as "module" or "module:name"."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            found |= {f"{node.module}:{alias.name}" for alias in node.names}
    return {name for name in found if name.replace(":", ".").split(".")[0] == "kafka"}


def undocumented_imports(tree):
    public = {f"kafka:{name}" for name in [*kafka.__all__, "errors"]}
    public |= {f"kafka.admin:{name}" for name in kafka.admin.__all__}
    return {name for name in kafka_imports(tree) - public if not name.startswith("kafka.errors:")}


def trespasses(tree):
    """The ways in which a module may be reaching into kafka-python."""
    found = undocumented_imports(tree)
    imported = {name.rpartition(":")[2] for name in kafka_imports(tree)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            # confluent-kafka's error codes begin with an underscore, but are public.
            if is_private(node.attr) and ast.unparse(node.value) not in ("self", "cls", "KafkaError"):
                found.add(ast.unparse(node))
        elif isinstance(node, ast.ClassDef):  # a subclass could reach private names through `self`
            found |= {f"class {node.name}" for base in node.bases if ast.unparse(base) in imported}
    return found


def test_every_private_name_in_the_patches_has_a_case():
    tree = parse(PATCHES)
    used = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    used |= {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    listed = {part for name in NAMES for part in name.split(".")}
    assert set(filter(is_private, used)) - listed == set()
    assert undocumented_imports(tree) - set(NAMES) - {name.rpartition(".")[0] for name in NAMES} == set()


def test_no_other_module_touches_a_private_name():
    # kafka-python's objects never leave the clients' folder, so elsewhere they would have to be imported.
    trees = {path: parse(path) for path in PACKAGE.rglob("*.py") if path != PATCHES}
    found = {
        str(path.relative_to(PACKAGE)): trespasses(tree)
        for path, tree in trees.items()
        if CLIENTS in path.parents or kafka_imports(tree)
    }
    assert len(found) > 1
    assert {module: names for module, names in found.items() if names} == {}


@pytest.mark.parametrize(
    "source",
    [
        "self._consumer._fetcher",
        "import kafka.net",
        "from kafka.consumer.fetcher import Fetcher",
        "from kafka import KafkaConsumer\nclass Mine(KafkaConsumer): ...",
    ],
)
def test_a_trespass_would_be_noticed(source):
    assert trespasses(ast.parse(source))
