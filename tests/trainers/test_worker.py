"""`rubricdb worker` before it has any work. tests/end_to_end/test_hosts.py has it play."""

import json
import signal
import subprocess
import threading

import pytest

from rubricdb.schemas import BadInput
from rubricdb.trainers.config import read_config
from rubricdb.trainers.worker import RolloutWorker

from support import toy
from support.processes import COMMAND, REPOSITORY, setting
from support.servers import serving

CONFIG = REPOSITORY / "examples/hosts/config.toml"


@pytest.fixture
def url():
    """Of a server that a worker with no work has no cause to call."""
    requests = []
    with serving(requests.append) as url:
        yield url
    assert requests == []


@pytest.mark.parametrize(
    ("lines", "fix"),
    [
        ("", "Set rollout.workers = true"),
        ("rollout.workers = true", "set rollout.base_url too"),
        ('rollout = { workers = true, base_url = "URL" }', 'set rollout.engine = "vllm"'),
        (
            'rollout = { workers = true, engine = "vllm", base_url = "URL" }\nenv.name = "absent:Env"',
            "env.name",
        ),
    ],
)
def test_a_config_that_lacks_something_is_refused_before_a_ledger_is_made(cli, tmp_path, folder, url, lines, fix):
    config = tmp_path / "config.toml"
    config.write_text('run = "r"\nmodel.name = "m"\ntasks.train = "train.jsonl"\n' + lines.replace("URL", url))
    result = cli("worker", config)
    assert (result.status, fix in " ".join(result.err.split()), folder.exists()) == (2, True, False), result.err


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_worker_cleanly(folder, url, number):
    command = [*COMMAND, "worker", CONFIG, *setting(f"rollout.base_url={url}"), "--ledger", folder, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert "Waiting for a trainer" in worker.stderr.readline()
            worker.send_signal(number)
            out, err = worker.communicate(timeout=60)
        finally:
            worker.kill()
    assert (worker.returncode, err, json.loads(out)["finished"]) == (0, "", False)


@pytest.mark.parametrize(("steps", "waits"), [(1, False), (2, True)])
def test_on_a_finished_run_it_waits_only_if_its_config_has_more_steps(ledger, url, steps, waits):
    toy.finish_with_a_worker(ledger)
    config = read_config(CONFIG, [{"run": "worked", "steps": steps, "rollout": {"base_url": url}}])
    was_told_to_wait = threading.Event()
    RolloutWorker(ledger, config, lambda text: was_told_to_wait.set()).run(stop=was_told_to_wait)
    assert was_told_to_wait.is_set() == waits


def test_it_claims_nothing_of_a_step_that_has_other_environments(ledger, url):
    toy.offer(ledger)
    config = read_config(CONFIG, [{"run": "worked", "rollout": {"base_url": url}}])
    with pytest.raises(BadInput, match="Give the worker the trainer's config"):
        RolloutWorker(ledger, config, print).run(threading.Event())
    assert ledger.sql("SELECT * FROM group_claims").is_empty()
