"""A ledger that a release stored opens, whole, in this one."""

import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.migrations.upcast import FORMAT_VERSION
from rubricdb.schemas.columns import EVENT_TYPES

from support import toy
from support.frozen import FROZEN, answers, expected_of, thawed, topic_records

NAMES = sorted(path.name for path in FROZEN.iterdir())
of_each = pytest.mark.parametrize("name", NAMES)


def test_todays_format_and_every_event_type_are_frozen():
    frozen = {tag for name in NAMES for tag in expected_of(name)["answers"]["events"]}
    assert f"format-{FORMAT_VERSION}" in NAMES and frozen == {event_type.tag for event_type in EVENT_TYPES}


@pytest.mark.slow
@pytest.mark.one_core
@of_each
def test_it_verifies_opens_replays_and_takes_more(name, folder, cli):
    expected = expected_of(name)
    assert verify(thawed(name, folder)).items() >= expected["verify"].items()
    with Ledger.open(folder) as ledger:
        assert answers(ledger) == expected["answers"]
        assert [batch.step for batch in toy.train(toy.drive(ledger), 4)] == [4]
    assert cli("simulate", "--run", "arise", "--steps", 5).status == 0
    assert [cli("replay", "--run", run).status for run in ("arise", "toy")] == [0, 0]
    assert verify(folder, expected["verify"]["head"])["ok"]


@of_each
def test_a_topics_records_come_to_the_same_commits(name, topic):
    from rubricdb.ledger.log.kafka.address import Address
    from rubricdb.ledger.log.kafka.topic import Topic

    writer = Topic(Address.parse(topic))
    writer.create()
    for record in topic_records(name):
        writer.send([record])
    writer.close()
    assert verify(topic).items() >= expected_of(name)["topic"].items()
