"""Reads back what the trackers wrote."""

import json
import struct
from collections import defaultdict

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

_BLOCK = 32_768


def tensorboard_scalars(folder):
    """By tag, the steps and values that TensorBoard would draw."""
    (run,) = (folder / "tensorboard").iterdir()
    events = EventAccumulator(str(run)).Reload()
    return {tag: [(one.step, one.value) for one in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def wandb_records(file):
    """The file is a LevelDB log after a header of 7 bytes. W&B has no public reader of it."""
    data, at, record = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if -at % _BLOCK in range(1, 7):
            at += -at % _BLOCK
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(record)
            record = b""


def wandb_scalars(file):
    scalars = defaultdict(list)
    for record in wandb_records(file):
        row = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in record.history.item}
        for name in row.keys() - {"step"}:
            if not name.startswith("_"):
                scalars[name].append((row["step"], row[name]))
    return dict(scalars)
