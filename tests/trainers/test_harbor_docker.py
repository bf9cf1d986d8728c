"""The choice of a sandbox, and Docker's path: against a stand-in, and against an engine where one is named."""

import os

import pytest

from rubricdb.schemas import BadInput

from support import fake_docker
from support.harbor_tasks import EXAMPLE, SEPARATE, environments, outputs, play, write_task


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path / "small")


@pytest.fixture
def calls(tmp_path, monkeypatch, bubblewrap):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return fake_docker.install(tmp_path / "bin")


def test_an_engine_gives_a_rollout_a_container_with_no_network_and_no_mounts(model_server, task, calls, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    toml = 'agent.user = "ann"\n[environment]\ncpus = 2\nmemory_mb = 512\nenv = { A = "b", K = "${KEY}" }'
    write_task(task, toml=toml)
    episode = play(model_server, task, "ls /tests; touch done; echo 0 > /logs/verifier/reward.json", sandbox=None)
    assert (episode.reward, outputs(episode)[0].count("No such file")) == (1, 2)
    verbs = [call[0] for call in calls()]
    assert verbs == ["version", "build", "run", "exec", "restart", "exec", "cp", "exec", "cp", "rm"]
    _, build, run, policy, *_ = map(" ".join, calls())
    assert build.endswith(f" {task / 'environment'}") and "--user=ann" in policy
    assert "--network none" in run and "--cpus 2 --memory 512m --env=A=b -- sha256:built" in run
    assert "s3cret" not in str(calls()) and str(task.parent) not in run


def test_a_command_that_times_out_restarts_the_container(model_server, task, calls):
    episode = play(model_server, task, "sleep 99", sandbox="docker", timeout_s=0.3, keep_processes=True)
    assert episode.reward == 0 and "timed out" in outputs(episode)[0]
    assert [call[0] for call in calls()][:5] == ["build", "run", "exec", "restart", "exec"]
    assert [call[0] for call in calls()].count("restart") == 1


def test_a_verifier_that_downloads_gets_the_network_only_if_asked_and_only_after_the_policy(model_server, task, calls):
    write_task(task, verifier="false && pip install pytest; echo 1 > /logs/verifier/reward.txt")
    with pytest.raises(BadInput, match=r"small: tests/test\.sh downloads packages"):
        environments(task, sandbox="docker").require_ready()
    environments(task, sandbox="docker", verifier_network=False).require_ready()
    assert "network" not in [call[0] for call in calls()]
    assert play(model_server, task, "true", sandbox="docker", verifier_network=True).reward == 1
    assert [call[0] for call in calls()][-8:-2] == ["restart", "exec", "cp", "network", "network", "exec"]


def test_a_separate_verifier_gets_a_container_of_its_own(model_server, task, calls):
    write_task(task, verifier="echo 0.$(ls /app) > /logs/verifier/reward.txt", files={"tests/Dockerfile": "FROM a"})
    (task / "task.toml").write_text(SEPARATE.replace("/app/done", "/app/5"))
    assert play(model_server, task, "touch 5 6", sandbox="docker").reward == 0.5
    assert [call[-1] for call in calls() if call[0] == "build"] == [str(task / "environment"), str(task / "tests")]
    assert len({call[-1] for call in calls() if call[0] == "rm"}) == 2


def test_a_failed_build_is_named_before_the_run(task, calls, tmp_path):
    (tmp_path / "bin/build-fails").touch()
    with pytest.raises(BadInput, match="small: docker build failed: Cannot build"):
        environments(task, sandbox="docker").require_ready()


def test_with_no_engine_it_takes_bubblewrap_unless_docker_was_named(model_server, task, calls, tmp_path):
    (tmp_path / "bin/version-fails").touch()
    assert play(model_server, task, "touch done", sandbox=None).reward == 1
    assert calls() == [["version"]]
    with pytest.raises(BadInput, match="no Docker engine answers"):
        environments(task, sandbox="docker").require_ready()
    with pytest.raises(BadInput, match="keep_processes does not apply to bubblewrap"):
        environments(task, sandbox=None, keep_processes=True).require_ready()


@pytest.mark.parametrize("has_a_broken_bwrap", [False, True])
def test_with_no_sandbox_it_refuses_and_runs_nothing(model_server, task, tmp_path, monkeypatch, has_a_broken_bwrap):
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    if has_a_broken_bwrap:
        (tmp_path / "bin/bwrap").write_text("#!/bin/sh\necho No permissions; exit 1")
        (tmp_path / "bin/bwrap").chmod(0o755)
    cause = "No permissions" if has_a_broken_bwrap else "bwrap is not installed"
    with pytest.raises(BadInput, match=f"need a sandbox.*docker is not installed.*{cause}"):
        environments(task, sandbox=None).require_ready()
    episode = play(model_server, task, f": > {tmp_path}/ran", sandbox=None)
    assert episode.error and episode.reward is None and not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_the_example_on_a_real_engine(model_server):
    if not os.environ.get("RUBRICDB_TEST_DOCKER"):  # Also under CI, which has no engine.
        pytest.skip("RUBRICDB_TEST_DOCKER=1 does not say that a Docker engine may be used")
    task = EXAMPLE / "tasks/sum-sales"
    environments(task, sandbox="docker").require_ready()
    solved = play(model_server, task, "ls /tests", (task / "solution/solve.sh").read_text(), sandbox="docker")
    assert (solved.reward, len(solved.details["verifier_tests"])) == (1, 2) and "No such file" in outputs(solved)[0]
    assert play(model_server, task, "echo 1 > /logs/verifier/reward.txt", sandbox="docker").reward == 0
