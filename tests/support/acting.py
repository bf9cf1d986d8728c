"""Stand-ins that do just what a test tells them to, for driving any recipe through the real ledger."""

import json

from rubricdb.schemas import Episode

from .toy import sample_of


def said(text, reward=None, **fields):
    return Episode(messages=[{"role": "assistant", "content": text}], reward=reward, **fields)


def calling(calls, text="Done."):
    listed = [{"type": "function", "function": {"name": name, "arguments": json.dumps(given)}} for name, given in calls]
    used = [{"role": "assistant", "content": "", "tool_calls": listed}, {"role": "tool", "content": "Found."}]
    return Episode(messages=[*used * bool(calls), {"role": "assistant", "content": text}])


def each(answer):
    return lambda requests: [answer(request) for request in requests]


def number(one):
    """Of a rollout or a request within its group, whatever its arm."""
    return int(one.id.rpartition("-")[2].lstrip("gcpt"))


def by_sample(table):
    """A judge that looks a rubric's answers up by its id, and the rollout's place in its group."""
    return lambda rollout, rubric: table[rubric.id][sample_of(rollout)]


class Adviser:
    """A reflector whose methods are the functions given."""

    def __init__(self, **methods):
        vars(self).update(methods)


def steps(driver, count):
    batches = []
    for batch in driver.batches(count, include_empty=True):
        batches.append(batch)
        driver.finish_step(state={})
    return batches
