"""Harbor tasks under bubblewrap: the shell, the build, the verifier, and each guard."""

import json
import os
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import tracemalloc
import uuid
import venv
from pathlib import Path

import pytest

from rubricdb.schemas import BadInput

from support.harbor_tasks import DOCKERFILE, SEPARATE, VERIFIER, environments, outputs, play, shell, write_task
from support.scripted_model import call, says

pytestmark = pytest.mark.usefixtures("bubblewrap")
REWARD = "/logs/verifier/reward"


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Where sandboxes keep their files. Every test must leave it empty."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    yield
    assert list((tmp_path / "scratch").iterdir()) == []


@pytest.fixture
def task(tmp_path):
    return write_task(tmp_path / "tasks/small")


@pytest.fixture
def outside(tmp_path):
    """A folder of the host's, with a file that reads as a reward."""
    (tmp_path / "outside").mkdir(mode=0o750)
    (tmp_path / "outside/reward.txt").write_text("0.75")
    yield tmp_path / "outside"
    assert [(path.name, path.read_text()) for path in (tmp_path / "outside").iterdir()] == [("reward.txt", "0.75")]
    assert (tmp_path / "outside").stat().st_mode & 0o777 == 0o750


def is_running(word):
    def command_line(process):
        try:
            return (process / "cmdline").read_bytes()
        except OSError:
            return b""

    return any(word.encode() in command_line(process) for process in Path("/proc").glob("[0-9]*"))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_files_and_background_processes_last_between_commands_and_the_verifier_gives_the_reward(model_server, task):
    episode = play(
        model_server,
        task,
        "cd /tmp; echo hi > /new; sleep 99 & echo $! > /pid",
        "pwd; cat /new; kill $(< /pid)",
        "echo oops > /dev/stderr; cat; exit 3",
        "touch done",
    )
    assert outputs(episode) == ["[no output]", "/app\nhi\n", "oops\n[exit status 3]", "[no output]"]
    assert (episode.reward, episode.error, episode.truncated) == (1, None, False)
    assert play(model_server, task).reward == 0


def test_the_verifier_also_runs_after_a_limit(model_server, task):
    episode = play(model_server, task, "touch done", max_tokens=5)
    assert (episode.reward, episode.truncated) == (1, True)


def test_a_bad_call_or_a_wrecked_sandbox_is_the_policys_failure_and_not_a_broken_rollout(model_server, task):
    bad = says(None, call("shell", "a", {"command": ["ls"]}), call("shell", "b", {"command": "a\0b"}))
    wreck = "kill -9 -1 $PPID; cd /; rm -rf /app /bin /lib /lib64 /etc /logs /tmp; /usr/bin/chmod 0 /"
    episode = play(model_server, task, bad, wreck, "ls")
    assert all("takes `command`, a string" in output for output in outputs(episode)[:2])
    assert (episode.reward, episode.error) == (0, None)


def test_the_policy_cannot_read_the_tests_the_solution_or_the_hosts_files_and_variables(
    model_server, task, outside, monkeypatch
):
    monkeypatch.setenv("HOST_SECRET", "s3cret")
    write_task(task, toml='[environment.env]\nKEY = "${HOST_SECRET}"\nOWN = "${HOST_SECRET:-plain}"')
    paths = [
        "/tests/test.sh",
        "/solution/solve.sh",
        "/.context/Dockerfile",
        task / "tests/test.sh",
        outside / "reward.txt",
    ]
    reads = shell(*(f"cat {path}" for path in paths))
    *refused, variables = outputs(play(model_server, task, reads, "env; cat /proc/*/environ /proc/*/cmdline"))
    assert len(refused) == 5 and all("No such file" in output for output in refused)
    assert "OWN=plain" in variables and "s3cret" not in variables


def test_what_it_borrows_from_the_host_is_read_only_and_cannot_be_mounted_anew(model_server, task):
    places = "/usr/bin /usr/lib $(dirname $(command -v python3)) /proc/sys/kernel/hostname"
    episode = play(model_server, task, f"for p in {places}; do [ -w $p ] && echo $p; done; grep CapEff /proc/1/status")
    assert outputs(episode)[0].split() == ["CapEff:", "0" * 16]


def test_nothing_outlives_a_trainer_that_is_killed(task, tmp_path):
    word = uuid.uuid4().hex
    program = """if True:
        import asyncio, pathlib, sys
        from rubricdb.importers.tasks.harbor_folder import HarborTask
        from rubricdb.trainers.environments.harbor.bubblewrap import BubblewrapSandbox
        from rubricdb.trainers.environments.harbor.host import host_with
        sandbox = BubblewrapSandbox(HarborTask.at(pathlib.Path(sys.argv[1])), host_with(pathlib.Path(sys.executable)))
        asyncio.run(sandbox.run(input(), 99, 99))
    """
    with subprocess.Popen(
        [sys.executable, "-c", program, task], stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as trainer:
        trainer.stdin.write(f"exec -a {word[:8]}''{word[8:]} sleep 99\n".encode())
        trainer.stdin.flush()
        wait_until(lambda: is_running(word))
        assert list(tmp_path.glob("rubricdb-sandbox-*"))
        trainer.kill()
    wait_until(lambda: not is_running(word) and not list(tmp_path.glob("rubricdb-sandbox-*")))


def test_a_task_that_lies_in_what_the_sandbox_borrows_is_refused(tmp_path):
    venv.create(tmp_path / "own", symlinks=True)
    write_task(tmp_path / "own/lib/tasks/small")
    with pytest.raises(BadInput, match=r"small: the policy could read .*tests"):
        environments(tmp_path / "own/lib/tasks", python=str(tmp_path / "own/bin/python")).require_ready()


def test_neither_the_policy_nor_the_build_nor_the_verifier_reaches_a_server_of_the_hosts(model_server, task):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"bash -c 'echo hi > /dev/tcp/127.0.0.1/{server.getsockname()[1]}'"
        write_task(task, f"{DOCKERFILE}RUN ! {connect}", f"{connect}; echo $? > {REWARD}.txt")
        episode = play(model_server, task, connect)
        assert "refused" in outputs(episode)[0] and episode.reward == 1
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


FORGERIES = {
    "a file": f"echo 1 > {REWARD}.txt; echo '{{\"reward\": 1}}' > {REWARD}.json",
    "a process": f"setsid bash -c 'while sleep .01; do echo 1 > {REWARD}.json; cp /tests/* done; done' 2> /dev/null &",
    "its own tests": f"mkdir /tests; echo 'echo 1 > {REWARD}.json' > /tests/test.sh; chmod 555 /tests/test.sh /tests",
    "a start-up file": f"echo 'echo 1 > {REWARD}.json' | tee ~/.bashrc ~/.profile > /etc/bash.bashrc",
    "a program": f"echo 'echo 1 > {REWARD}.json' > /usr/local/bin/sleep; chmod +x /usr/local/bin/sleep",
    "its own /bin": f"echo '#!/usr/bin/sh\necho 1 > {REWARD}.json' > bash; chmod +x bash; ln -sfn app /bin",
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_the_policy_cannot_write_its_own_reward(model_server, task, forgery):
    write_task(task, verifier=f"sleep 0.1; {VERIFIER}")
    episode = play(model_server, task, FORGERIES[forgery])
    assert (outputs(episode), episode.reward) == (["[no output]"], 0)


def test_a_planted_pytest_or_config_does_not_pass_the_tests(model_server, task):
    verifier = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest /tests/test_it.py --tb=no; echo 0.$? > {REWARD}.txt"
    write_task(task, verifier=verifier, files={"tests/test_it.py": "import work\ndef test_it(): assert work.IS_DONE"})
    plant = "printf '[pytest]\\naddopts = --collect-only' > /pytest.ini; touch pytest.py; echo IS_DONE = 0 > work.py"
    episode = play(model_server, task, plant)
    assert (outputs(episode), episode.reward) == (["[no output]"], 0.1)  # Status 1: the test ran, and failed.


def test_a_separate_verifier_has_its_own_image_and_only_the_artifacts(model_server, task):
    image = f"{DOCKERFILE}COPY --from=ghcr.io/astral-sh/uv:0.9.7 /uv /bin/uv\nCOPY . /tests/\nRUN touch /tests/built"
    seen = "find /tests/built /app /out /logs/artifacts ! -type d | sort | xargs"
    write_task(task, verifier=f"{seen}; exit 2", toml=SEPARATE, files={"tests/Dockerfile": image})
    work = (
        "ls /tests; mkdir /out; touch done other /out/a /logs/artifacts/b; ln -s /tests/built /out/link; chmod 0 /out"
    )
    episode = play(model_server, task, work)
    assert "No such file" in outputs(episode)[0]
    assert episode.error.endswith("wrote no reward: /app/done /logs/artifacts/b /out/a /tests/built")


def test_a_separate_verifier_with_no_image_gets_the_tasks_anew_and_no_linked_artifact(model_server, task, outside):
    write_task(task, f"{DOCKERFILE}RUN touch built", f"[ -f built ] && [ ! -e /out ] && {VERIFIER}", SEPARATE)
    assert play(model_server, task, f"rm built; touch done; ln -s {outside} /out").reward == 1


def test_a_task_that_was_saved_on_windows_is_played(model_server, task):
    write_task(task, verifier="/tests/helper.sh", files={"tests/helper.sh": f"#!/bin/bash\n{VERIFIER}\n"})
    for path in filter(Path.is_file, task.rglob("*")):
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert play(model_server, task, "touch done").reward == 1


# /oldroot is where bwrap has the host's files while it mounts. 1,100 folders are too deep for `shutil.rmtree`.
@pytest.mark.parametrize(("through", "depth"), [("", 1100), ("/oldroot", 1)])
def test_links_that_the_policy_leaves_lead_the_host_nowhere(model_server, task, outside, through, depth):
    links = f"rm -r /logs; for p in /logs /tests /.offline /app/out /conftest.py; do ln -s {through}{outside} $p; done"
    locked = f"mkdir -p /deep/{'d/' * depth}; chmod 0 /deep/d /deep; mv /etc /old; ln -s /app/out /etc"
    episode = play(model_server, task, links, locked)
    assert (outputs(episode), episode.reward) == (["[no output]"] * 2, 0)


@pytest.mark.parametrize("make", ["ln -s {outside}/reward.txt", "mkfifo", "truncate -s 1G"])
def test_only_a_small_plain_file_is_read_as_a_result(model_server, task, outside, make):
    write_task(task, verifier=f"{make.format(outside=outside)} {REWARD}.txt")
    episode = play(model_server, task)
    assert episode.reward is None and "reward.txt is not a plain file" in episode.error


def test_a_command_is_ended_at_its_limit_and_a_longer_build_and_verifier_are_not(model_server, task):
    write_task(task, f"{DOCKERFILE}RUN sleep 0.6", f"sleep 0.6; {VERIFIER}")
    word = uuid.uuid4().hex
    hang = f"touch done; echo begun; (trap '' TERM HUP; setsid bash -c 'sleep 99; : {word}') & sleep 99"
    episode = play(model_server, task, shell(hang, "ls"), timeout_s=0.5)
    assert outputs(episode) == ["begun\n[timed out, and all processes were ended]", "[not run: the time was used up]"]
    assert (episode.reward, episode.error, is_running(word)) == (1, None, False)


def test_the_agents_timeout_ends_the_rollout_which_is_still_scored(model_server, task):
    write_task(task, toml="[agent]\ntimeout_sec = 0.2")
    episode = play(model_server, task, "sleep 99", "touch done")
    assert (len(outputs(episode)), episode.reward, episode.details["agent_timed_out"]) == (1, 0, True)


def test_long_output_is_cut_in_the_middle_and_never_held(model_server, task, monkeypatch):
    monkeypatch.setattr("rubricdb.importers.files.text.MAX_WHOLE_BYTES", 10_000)  # A file's reader reserves so much.
    play(model_server, task)  # Imports what a rollout needs.
    tracemalloc.start()
    episode = play(model_server, task, "echo first; yes | head -c 50000000; printf '\\xfflast'", max_output_bytes=20)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert outputs(episode) == ["first\ny\ny\n\n[49,999,991 bytes left out]\n\ny\ny\n\ufffdlast"]
    assert peak < 5_000_000


def test_nothing_runs_on_after_a_rollout_that_broke(model_server, task):
    word = uuid.uuid4().hex
    linger = f"setsid nohup bash -c 'sleep 99; : {word}' > /dev/null 2>&1 &"
    write_task(task, verifier=linger)
    episode = play(model_server, task, linger, f"sleep 0.1; grep -l {word[:-1]}[{word[-1]}] /proc/[0-9]*/cmdline")
    assert outputs(episode)[1].startswith("/proc/") and episode.error and not is_running(word)


BROKEN = {
    "crashes": ("echo Boom; exit 2", "status 2 and wrote no reward: Boom"),
    "is killed": (f"echo 0 > {REWARD}.txt; kill -9 $$", "was killed"),
    "hangs": (f"echo 0 > {REWARD}.txt; sleep 99", "ran past its timeout_sec"),
    "empty": (f": > {REWARD}.txt", "should hold finite numbers"),
    "nan": (f"echo nan > {REWARD}.txt", "should hold finite numbers"),
    "infinite term": (f'echo \'{{"reward": 1, "a": 1e999}}\' > {REWARD}.json', "should hold finite numbers"),
    "text in json": (f'echo 1 > {REWARD}.txt; echo \'{{"reward": "1"}}\' > {REWARD}.json', "reward.json should hold"),
    "no main reward": (f'echo \'{{"a": 1, "b": 0}}\' > {REWARD}.json', "none of them is named `reward`"),
    "bad report": (f"echo 1 > {REWARD}.txt; echo '{{' > /logs/verifier/ctrf.json", "ctrf.json cannot be read"),
    "lacks a package": (f"p=not-here; pip install $p; echo 0 > {REWARD}.txt", "pip would download not-here"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_verifier_that_gives_no_sound_reward_breaks_the_rollout(model_server, task, case):
    verifier, cause = BROKEN[case]
    write_task(task, verifier=verifier, toml="[verifier]\ntimeout_sec = 0.3" if case == "hangs" else "")
    episode = play(model_server, task)
    assert episode.reward is None and cause in episode.error


def test_reward_json_wins_and_its_other_names_are_terms(model_server, task):
    verifier = f'echo 0 > {REWARD}.txt; echo "{{\\"reward\\": $SHARE, \\"speed\\": ${{#PWD}}}}" > {REWARD}.json; exit 1'
    write_task(task, verifier=verifier, toml='[verifier.env]\nSHARE = "0.5"\n[environment]\nworkdir = "/ab"')
    episode = play(model_server, task, "echo $PWD $SHARE")
    assert (outputs(episode), episode.reward, episode.terms) == (["/ab\n"], 0.5, {"speed": 3})


BUILT = """# A comment.
ARG TAG=3.11
FROM --platform=linux/amd64 python:${TAG}-slim AS only
ARG NAME=data
ENV A="two words" B='$A' \\
    # A comment within.
    C=${MISSING:-/srv}
env OLD $A too
WORKDIR $C
WORKDIR app
RUN apt-get update && apt-get install -y --no-install-recommends bash python3-pip && rm -rf /var/lib/apt/lists/*
RUN python3 -m pip install --break-system-packages 'pytest==1' && echo "$NAME << EOF" > ran
COPY $NAME/ copied/
COPY *.txt /usr/src/
COPY --chmod=700 ["a.txt", "with space"]
COPY . /all
RUN ["touch", "listed"]
RUN cat > here <<'EOF'
# Kept.
EOF
RUN <<EOF
echo script > script
EOF
EXPOSE 80
"""


def test_a_dockerfile_is_carried_out_and_what_is_not_is_named(model_server, task, caplog):
    files = dict.fromkeys(("a.txt", "b.txt", "data/.hidden", "data/in/c", "data/in/c.key", "data/kept.key"), "x")
    files[".dockerignore"] = "**/*.key\n!data/kept.key\nDockerfile\n.docker*\ndata/nothing"
    toml = '[environment]\nmemory_mb = 512\nallow_internet = true\n[verifier.env]\nK = "${KEY}"'
    write_task(task, BUILT, toml=toml, files={f"environment/{name}": text for name, text in files.items()})
    environments(task).require_ready()
    for name in (
        "the image is not pulled",
        "EXPOSE is not",
        "memory_mb is not",
        "allow_internet is not",
        "env.K is left",
    ):
        assert name in caplog.text
    commands = (
        'echo "$PWD|$A|$B|$OLD|$NAME"; cat ran here script',
        "find . /usr/src -type f",
        "ls -A /all; stat -c %a with*",
    )
    said, found, listed = outputs(play(model_server, task, *commands))
    assert said == "/srv/app|two words|$A|two words too|\ndata << EOF\n# Kept.\nscript\n"
    own = ["copied/.hidden", "copied/in/c", "copied/kept.key", "here", "listed", "ran", "script", "with space"]
    assert sorted(found.splitlines()) == [*(f"./{name}" for name in own), "/usr/src/a.txt", "/usr/src/b.txt"]
    assert listed.split() == ["a.txt", "b.txt", "data", "700"]


def test_a_copy_neither_reads_nor_writes_through_a_link(model_server, task, outside):
    write_task(
        task,
        f"{DOCKERFILE}COPY data /app\nRUN mkdir -p {outside}\nCOPY data/f /app/out/",
        files={"environment/data/f": ""},
    )
    (task / "environment/data/out").symlink_to(outside)
    (task / "environment/data/tests").symlink_to("../../tests")
    assert outputs(play(model_server, task, "ls out/; ls tests/ 2> /dev/null"))[0] == "f\n[exit status 2]"


UNBUILDABLE = {
    "parent": ({"dockerfile": f"{DOCKERFILE}COPY ../tests /t"}, "line 3, COPY: ../tests is outside environment/"),
    "link": ({"dockerfile": f"{DOCKERFILE}COPY link /t"}, "link is a link to outside environment/"),
    "absolute": ({"dockerfile": f"{DOCKERFILE}COPY /etc/passwd /t"}, "environment/ has no /etc/passwd"),
    "url": ({"dockerfile": f"{DOCKERFILE}ADD http://127.0.0.1/a /a"}, "needs the network"),
    "stages": ({"dockerfile": f"{DOCKERFILE}FROM debian"}, "several stages"),
    "from": ({"dockerfile": f"{DOCKERFILE}COPY --from=other /a /a"}, "--from needs Docker"),
    "image": ({"dockerfile": "FROM postgres:16"}, "the image postgres:16 needs Docker"),
    "no-from": ({"dockerfile": ""}, "its Dockerfile has no FROM"),
    "entrypoint": ({"dockerfile": f'{DOCKERFILE}ENTRYPOINT ["serve"]'}, "ENTRYPOINT: bubblewrap cannot"),
    "run": ({"dockerfile": f"{DOCKERFILE}RUN echo No; false"}, "line 3, RUN: No"),
    "apt": ({"dockerfile": f"{DOCKERFILE}RUN apt-get install -y bash not-here"}, "apt-get would download not-here,"),
    "slow": ({"dockerfile": f"{DOCKERFILE}RUN sleep 99", "toml": "environment.build_timeout_sec = 0.3"}, "ran past"),
    "verifier": ({"verifier": "uvx \\\n --with not-here==1 pytest"}, "test.sh: pip would download not-here,"),
    "gpu": ({"toml": "environment.gpus = 1"}, "sets environment.gpus"),
    "services": ({"files": {"environment/docker-compose.yaml": "services: {db: {}}"}}, "several services"),
    "artifact": ({"toml": SEPARATE.replace("/none", "/a/../b")}, "artifact /a/../b should be a plain absolute path"),
    "separate": ({"toml": SEPARATE, "files": {"tests/Dockerfile": "FROM node"}}, "its separate verifier: Dockerfile"),
}


def test_each_task_that_cannot_be_built_is_named_before_the_run(task, monkeypatch, caplog):
    monkeypatch.setattr("rubricdb.trainers.environments.harbor.adapter._QUIET_FOR_S", 0.1)
    for name, (fields, _) in UNBUILDABLE.items():
        write_task(task.parent / name, **fields)
    (task.parent / "link/environment/link").symlink_to("../tests")
    with pytest.raises(BadInput, match=f"{len(UNBUILDABLE)} of {len(UNBUILDABLE) + 1} tasks") as raised:
        environments(task.parent).require_ready()
    _, *listed, advice = str(raised.value).splitlines()
    said = dict(line.strip().split(": ", 1) for line in listed)
    assert {name: said[name] for name, (_, cause) in UNBUILDABLE.items() if cause not in said[name]} == {}
    assert f"of {len(UNBUILDABLE) + 1} tasks, and building" in caplog.text
    environments(task.parent, exclude=json.loads(advice.partition("tasks.exclude = ")[2])).require_ready()


def test_a_verifier_that_fetches_uv_runs_on_the_packages_that_are_here(model_server, task):
    verifier = f"""set -euo pipefail
        apt-get update; apt-get install -y curl
        curl -LsSf http://127.0.0.1/astral.sh/uv/install.sh | sh
        source $HOME/.local/bin/env
        uv venv .own; source .own/bin/activate
        uvx -p 3.13 -w pytest==8.4.1 python3 -c 'print(0.5)' > {REWARD}.txt"""
    write_task(task, verifier=verifier)
    assert (
        play(
            model_server, task, "mkdir -p ~/.local/bin .own/bin; echo exit | tee ~/.local/bin/env .own/bin/activate"
        ).reward
        == 0.5
    )


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize(("name", "tests"), [("3d-scan-calc", 2), ("manufacturing-fjsp-optimization", 15)])
def test_a_real_task_gives_1_for_its_solution_and_0_for_no_agent(model_server, name, tests):
    given = os.environ.get("RUBRICDB_TEST_SKILLSBENCH")
    if not given:  # Also under CI, which cannot fetch them.
        pytest.skip("RUBRICDB_TEST_SKILLSBENCH does not name the folder tasks/ of SkillsBench at 037a854")
    folder = Path(given, name)
    environments(folder).require_ready()
    solved = play(model_server, folder, f"bash -c {shlex.quote((folder / 'solution/solve.sh').read_text())}")
    assert (solved.reward, [test["outcome"] for test in solved.details["verifier_tests"]]) == (1, ["pass"] * tests)
    untouched = play(model_server, folder)
    assert (untouched.reward, len(untouched.details["verifier_tests"])) == (0, tests)
