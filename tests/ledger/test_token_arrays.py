"""Token ids, masks and log-probabilities are lists to whoever asks, and arrays everywhere else."""

import copy
import json
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from rubricdb.schemas import BadInput, Conflict, Episode, Rollout
from rubricdb.schemas.tokens import Packed

from support import toy

LISTS = {"token_ids": [5, 6, 7], "loss_mask": [False, True, True], "logprobs": [0.0, -0.5, -0.1]}
ARRAYS = {name: np.array(values) for name, values in LISTS.items()}


def rollout(id_="r", **fields):
    return Rollout(id=id_, task="t", **ARRAYS | fields)


@pytest.mark.parametrize("make", [rollout, lambda: Episode(**ARRAYS), lambda: rollout(**LISTS)])
def test_they_act_as_lists(make):
    dumps = [make().model_dump(), json.loads(make().model_dump_json()), dict(make())]
    dumps += [json.loads(make().model_dump_json(serialize_as_any=True)), pl.DataFrame([make()]).row(0, named=True)]
    copies = [copy.deepcopy(make()), pickle.loads(pickle.dumps(make(), 0)), make().model_copy()]
    for name, values in LISTS.items():
        found = [getattr(make(), name), *(dump[name] for dump in dumps), *(getattr(one, name) for one in copies)]
        assert all(type(one) is list and json.dumps(one) == json.dumps(values) for one in found)
    read = make()
    assert read.token_ids is read.token_ids and read == make() and make() == read
    assert make().model_dump(include={"token_ids": {0}}) == {"token_ids": [5]}
    assert read != make().model_copy(update={"token_ids": None}) != make() != rollout(token_ids=[5, 6, 8])
    assert "token_ids=[5, 6, 7]" in repr(make())
    with pytest.raises(ValidationError, match="frozen"):
        read.token_ids = []


def test_a_subclass_keeps_the_defaults_and_the_schema_its_lists():
    class Own(Rollout):
        note: str = ""

    assert (Own(id="r", task="t").token_ids, Own(id="r", task="t", **ARRAYS).token_ids) == (None, [5, 6, 7])
    for mode in ("validation", "serialization"):
        assert Rollout.model_json_schema(mode=mode)["properties"]["token_ids"]["anyOf"][0]["type"] == "array"


@given(
    st.sampled_from(list(LISTS)),
    st.lists(
        st.sampled_from([0, 1, 2, -1, 0.1, 2**31 - 1, 2**31, 1e300, 1e-300, np.nan, np.inf]), min_size=3, max_size=3
    ),
    st.sampled_from(["bool", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64", "object", "str"]),
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_array_is_taken_or_refused_as_its_list_is(name, values, dtype):
    def outcome(value):
        try:
            return repr(getattr(rollout(**{name: value}), name))
        except ValidationError as error:
            return [(problem["loc"], problem["type"]) for problem in error.errors()]

    array = np.array(values).astype(dtype)
    assert outcome(array) == outcome(array.tolist())


@pytest.mark.parametrize("odd", [np.ma.array([5, 6, 7], mask=[0, 1, 0]), pa.array([5, None, 7]), np.ones((3, 1), int)])
def test_gaps_and_a_second_dimension_are_refused(odd):
    with pytest.raises(ValidationError, match="token_ids"):
        rollout(token_ids=odd)


@pytest.mark.slow
@pytest.mark.one_core
def test_tensors_are_taken_in_any_type_and_with_a_gradient():
    torch = pytest.importorskip("torch")
    for logprobs in (
        torch.tensor([0, -0.5, -2], dtype=torch.bfloat16),
        torch.tensor([0, -0.5, -2], requires_grad=True),
    ):
        made = rollout(token_ids=torch.tensor([5, 6, 7]), loss_mask=torch.tensor([0, 1, 1]), logprobs=logprobs)
        assert made == rollout(logprobs=[0, -0.5, -2])


def test_an_array_is_copied_on_the_way_in_and_on_the_way_out():
    given_ids = np.array([5, 6, 7], np.int32)
    made = rollout(token_ids=given_ids)
    given_ids[0] = made.array("token_ids")[1] = 0
    assert (made.array("token_ids").dtype, made.token_ids, made.array("plain_prompt_ids")) == ("int64", [5, 6, 7], None)
    with pytest.raises(ValueError, match="no array 'ids'"):
        made.array("ids")


def test_a_list_that_was_changed_is_stored_as_it_stands_or_refused(ledger):
    changed, spoilt = rollout("changed"), rollout("spoilt")
    changed.token_ids[0] = 9
    spoilt.logprobs[0] = float("nan")
    ledger.run("x").record([changed, spoilt])
    with pytest.raises(BadInput, match="logprobs"):
        ledger.flush()
    assert [(one.id, one.token_ids) for one in ledger.run("x").read_rollouts()] == [("changed", [9, 6, 7])]


def test_an_array_that_was_set_without_validation_is_recorded_once(ledger):
    for _ in range(2):
        ledger.run("x").record([rollout().model_copy(update={"token_ids": np.array([1, 2, 3])})])
        assert [one.token_ids for one in ledger.run("x").read_rollouts()] == [[1, 2, 3]]


def test_runs_of_one_commit_keep_their_own_precision(ledger):
    single = np.array([0, -0.1, -2], np.float32)
    ledger.run("x").record([rollout(logprobs=single), Rollout(id="bare", task="t")])
    ledger.run("y").record([rollout()])
    assert [one.logprobs for one in ledger.run("x").read_rollouts()] == [single.tolist(), None]
    assert [one.logprobs for one in ledger.run("y").read_rollouts()] == [LISTS["logprobs"]]


def test_no_list_is_made_between_the_caller_and_the_trainer(ledger, monkeypatch):
    run = ledger.run("x")
    with monkeypatch.context() as patch:
        patch.setattr(Packed, "tolist", lambda _: pytest.fail("A list was made."))
        for _ in range(2):
            run.record([rollout()])
            run.record(pl.DataFrame([{"id": "framed", "task": "t", **LISTS}]))
            assert [one.array("logprobs").tolist() for one in run.read_rollouts()] == [LISTS["logprobs"]] * 2
        assert run.show("r")["generated_tokens"] == 2
        driver = toy.drive(ledger, policy=lambda requests: [{"reward": n % 2, **ARRAYS} for n in range(len(requests))])
        batch = next(driver.batches(1))
        for sample in batch:
            assert [array.tolist() for array in sample.arrays()] == [[5, 6, 7], [1, 2]]
            assert batch.loss(sample, [-0.5, -0.1]).gradient.shape == (2,)
    assert len(batch) == 8 and (sample.token_ids, sample.positions) == ([5, 6, 7], [1, 2])
    with pytest.raises(Conflict, match=r"token_ids \[5, 6, 7\] where this one has \[5, 6, 8\]"):
        run.record([rollout(token_ids=np.array([5, 6, 8]))])
