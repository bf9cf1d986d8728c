"""Usage: STEPS HOST:PORT TOPIC. One JSON message for each event, with acks=all. Each step is flushed."""

import json
import sys

from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import KafkaAdminClient, NewTopic
from workload import Step, answer, steps, timed

count, server, topic = int(sys.argv[1]), sys.argv[2], sys.argv[3]
KafkaAdminClient(bootstrap_servers=server).create_topics([NewTopic(topic, 1, 1)])
# Large batches, as its documentation advises for throughput.
producer = KafkaProducer(bootstrap_servers=server, acks="all", enable_idempotence=False, linger_ms=20, batch_size=2**19)
producer.partitions_for(topic)


def record(step: Step) -> None:
    for rows in step:
        for row in rows:
            producer.send(topic, json.dumps(row).encode())
    producer.flush()


seconds = timed(record, steps(count))
producer.close()
(events,) = KafkaConsumer(bootstrap_servers=server).end_offsets([TopicPartition(topic, 0)]).values()
answer(seconds=seconds, events=events)
