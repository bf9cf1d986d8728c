"""Small Harbor tasks, and a scripted policy that plays them."""

from rubricdb.importers import read_tasks
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import RolloutRequest
from rubricdb.schemas.settings import ModelSettings, RolloutSettings
from rubricdb.trainers.environments.loading import Environments
from rubricdb.trainers.rollouts.agent import Agent
from rubricdb.trainers.rollouts.served_model import ServedModel

from .processes import REPOSITORY
from .scripted_model import call, says

EXAMPLE = REPOSITORY / "examples/harbor"
DOCKERFILE = "FROM ubuntu:24.04\nWORKDIR /app\n"
VERIFIER = "if [ -f /app/done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
SEPARATE = 'artifacts = ["/app/done", { source = "/out/" }, "/none"]\nverifier.environment_mode = "separate"'


def write_task(folder, dockerfile=DOCKERFILE, verifier=VERIFIER, toml="", files=None):
    texts = {
        "instruction.md": "Make /app/done.",
        "task.toml": toml,
        "environment/Dockerfile": dockerfile,
        "tests/test.sh": f"#!/bin/bash\n{verifier}\n",
        "solution/solve.sh": "#!/bin/bash\ntouch /app/done\n",
    }
    for name, text in (texts | (files or {})).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def environments(folder, timeout_s=60, exclude=(), **options):
    options = {name: value for name, value in ({"sandbox": "bubblewrap"} | options).items() if value is not None}
    env = {"name": "harbor", "timeout_s": timeout_s, "options": options}
    tasks = {"train": str(folder), "exclude": list(exclude)}
    return Environments(resolve_settings({"recipe": "grpo", "tasks": tasks, "env": env}), folder)


def shell(*commands):
    """A reply that calls the shell."""
    return says(None, *(call("shell", f"id-{n}", {"command": one}) for n, one in enumerate(commands)))


def play(server, folder, *commands, max_tokens=1000, **settings):
    """The episode in which the policy gives these commands, one to a turn, and then ends."""
    server.answers_in_turn(*(shell(one) if isinstance(one, str) else one for one in commands), says("Done."))
    (task,) = read_tasks(folder).tasks.values()
    within = environments(folder, **settings)
    model = ServedModel(ModelSettings(name="served", base_url=server.url), RolloutSettings())
    request = RolloutRequest("r", task, 1, "train", 0, 0, "", RolloutSettings(max_tokens=max_tokens))
    (episode,) = Agent(model, None, lambda request: within.env_factory(request.task))([request])
    return episode


def outputs(episode):
    return [message["content"] for message in episode.messages if message["role"] == "tool"]
