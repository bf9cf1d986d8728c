"""What an operator, or another program, does to a topic. It goes through kafka-python's own clients."""

import time
from contextlib import closing, suppress

import kafka
from kafka.net.compat import KafkaNetClient
from kafka.protocol.metadata import MetadataRequest

from rubricdb.ledger.log.kafka.address import Address

SAFE = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "compression.type": "producer",
    "unclean.leader.election.enable": "false",
}


def _client(kind, topic, **options):
    return closing(kind(bootstrap_servers=list(Address.parse(topic).servers), **options))


def _name(topic):
    return Address.parse(topic).topic


def _wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the brokers did not come to agree"
        time.sleep(0.05)


def _metadata(topic, server=None):
    """As that one broker has it."""
    named = MetadataRequest.MetadataRequestTopic(name=_name(topic))
    request = MetadataRequest(topics=[named], allow_auto_topic_creation=False)
    with closing(KafkaNetClient(bootstrap_servers=server or Address.parse(topic).servers[0])) as client:
        return client.send_and_receive(client.least_loaded_node(bootstrap_fallback=True), request)


def _brokers(topic):
    return {one.node_id: f"{one.host}:{one.port}" for one in _metadata(topic).brokers}


def _wait_for_every_broker(topic, error):
    for server in _brokers(topic).values():
        _wait_until(lambda server=server: _metadata(topic, server).topics[0].error_code == error.errno)


def make_topic(topic, settings=None, partitions=1):
    """Like deleting, it returns once every broker has heard of it."""
    copies = min(len(_brokers(topic)), 3)
    settings = SAFE | {"min.insync.replicas": str(min(copies, 2))} | (settings or {})
    wanted = {"num_partitions": partitions, "replication_factor": copies, "configs": settings}

    def is_made():
        with suppress(kafka.errors.TopicAlreadyExistsError):  # Its namesake is still being deleted.
            return admin.create_topics({_name(topic): wanted})

    with _client(kafka.KafkaAdminClient, topic) as admin:
        _wait_until(is_made)
    _wait_for_every_broker(topic, kafka.errors.NoError)


def delete_topic(topic):
    with _client(kafka.KafkaAdminClient, topic) as admin:
        admin.delete_topics([_name(topic)])
    _wait_for_every_broker(topic, kafka.errors.UnknownTopicOrPartitionError)


def delete_topics_named_after(topic):
    with _client(kafka.KafkaAdminClient, topic) as admin:
        if names := [name for name in admin.list_topics() if name.startswith(_name(topic))]:
            admin.delete_topics(names, raise_errors=False)


def exists(topic):
    with _client(kafka.KafkaAdminClient, topic) as admin:
        return _name(topic) in admin.list_topics()


def leader_of(topic):
    return _brokers(topic)[_metadata(topic).topics[0].partitions[0].leader_id]


def delete_records(topic, before):
    with _client(kafka.KafkaAdminClient, topic) as admin:
        admin.delete_records({kafka.TopicPartition(_name(topic), 0): before})


def settings_of(topic):
    with _client(kafka.KafkaAdminClient, topic) as admin:
        found = admin.describe_configs([kafka.admin.ConfigResource("TOPIC", _name(topic))], config_filter="all")
    return {name: one["value"] for name, one in found["topic"][_name(topic)].items()}


def change_settings(topic, settings):
    """It returns once the brokers that are asked at random have all come to agree."""
    with _client(kafka.KafkaAdminClient, topic) as admin:
        admin.alter_configs([kafka.admin.ConfigResource("TOPIC", _name(topic), settings)])
    _wait_until(lambda: all(settings_of(topic).items() >= settings.items() for _ in range(3 * len(_brokers(topic)))))


def send(topic, records, **options):
    with _client(kafka.KafkaProducer, topic, acks="all", enable_idempotence=False, **options) as producer:
        for key, value in records:
            producer.send(_name(topic), value, key, partition=0).get(10)


def records_of(topic):
    """As keys and values."""
    partition, found = kafka.TopicPartition(_name(topic), 0), []
    with _client(kafka.KafkaConsumer, topic, auto_offset_reset="earliest", fetch_max_wait_ms=0) as consumer:
        consumer.assign([partition])
        end = consumer.end_offsets([partition])[partition]
        while consumer.position(partition) < end:
            found += [(one.key, one.value) for one in consumer.poll(100).get(partition, [])]
    return found
