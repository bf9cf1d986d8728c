"""An environment's methods run in one asyncio task, so it can hold a task group from `reset` to `close`."""

import asyncio
import gc
import threading
import time
from concurrent.futures import Future
from contextlib import AsyncExitStack

import anyio
import pytest

from rubricdb.plugins.worker import Worker
from rubricdb.schemas import RolloutRequest, Task
from rubricdb.schemas.settings import EnvSettings, RolloutSettings
from rubricdb.trainers import Step
from rubricdb.trainers.environments.loading import EnvFactory
from rubricdb.trainers.rollouts.agent import Agent
from rubricdb.trainers.rollouts.chat import Chat
from rubricdb.trainers.rollouts.engine import BatchedEngine, Completion
from rubricdb.trainers.rollouts.environment_task import EnvironmentTask

from support.tiny_model import tiny_tokenizer

GROUPS = {"anyio": anyio.create_task_group, "asyncio": asyncio.TaskGroup}


class Holder:
    """Holds a task group open, as an MCP client does."""

    def __init__(self, group=anyio.create_task_group):
        self.make_group = group
        self.tasks = []
        self.closes = 0
        self.is_closed = threading.Event()

    async def reset(self, task=None, seed=0):
        self.task = task
        self.tasks.append(asyncio.current_task())
        self.stack = AsyncExitStack()
        self.group = await self.stack.enter_async_context(self.make_group())
        return [{"role": "user", "content": "Go."}]

    async def step(self, message):
        self.tasks.append(asyncio.current_task())
        return Step(reward=1, done=True)

    def start_a_child_that_dies(self):
        async def die():
            await asyncio.sleep(0.02)
            raise OSError("the pipe broke")

        self.group.create_task(die()) if self.make_group is asyncio.TaskGroup else self.group.start_soon(die)

    async def close(self):
        self.tasks.append(asyncio.current_task())
        self.closes += 1
        try:
            await self.stack.aclose()
        finally:
            self.is_closed.set()


class Ends:
    context_tokens = 1000

    def generate(self, prompts, *_):
        return [Completion([0], [-1.0]) for _ in prompts]


def play(holders, timeout_s=30):
    requests = [
        RolloutRequest(f"r{n}", Task(id=f"t{n}"), 1, "train", n, n, "", RolloutSettings()) for n in range(len(holders))
    ]

    def factory_for(request):
        return EnvFactory(lambda: holders[request.seed], EnvSettings(timeout_s=timeout_s))

    return Agent(BatchedEngine(Ends()), Chat(tiny_tokenizer()), factory_for)(requests)


@pytest.mark.parametrize("group", GROUPS)
def test_reset_step_and_close_run_in_one_task(group, caplog):
    holders = [Holder(GROUPS[group]), Holder(GROUPS[group])]
    assert [episode.reward for episode in play(holders)] == [1, 1]
    assert [(len(holder.tasks), len(set(holder.tasks))) for holder in holders] == [(3, 1), (3, 1)]
    assert not caplog.records


@pytest.mark.parametrize("group", GROUPS)
def test_a_call_that_times_out_is_interrupted_and_close_still_runs_in_its_task(group, caplog):
    class Hangs(Holder):
        async def step(self, message):
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                self.tasks.append(asyncio.current_task())
                raise

    holder = Hangs(GROUPS[group])
    (episode,) = play([holder], timeout_s=0.3)
    assert "step timed out" in episode.error
    assert (len(holder.tasks), len(set(holder.tasks)), holder.closes, caplog.records) == (3, 1, 1, [])


@pytest.mark.parametrize("group", GROUPS)
def test_a_child_that_dies_during_a_call_breaks_only_that_rollout_with_its_cause(group):
    class Dies(Holder):
        async def step(self, message):
            self.start_a_child_that_dies()
            await asyncio.sleep(60)

    dies = Dies(GROUPS[group])
    broken, sound = play([dies, Holder()])
    assert "step failed: OSError: the pipe broke" in broken.error and broken.reward is None
    assert (sound.reward, sound.error, dies.closes, len(set(dies.tasks))) == (1, None, 1, 1)


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize("leaves_the_group", [True, False])
def test_a_child_that_dies_between_calls_fails_the_next_and_nothing_spins(group, leaves_the_group):
    holder = Holder(GROUPS[group])
    close = holder.close if leaves_the_group else holder.is_closed.set
    task = EnvironmentTask(close)
    task.start(holder.reset).result(5)
    task.start(holder.start_a_child_that_dies).result(5)
    assert holder.is_closed.wait(5)
    error = task.start(lambda: None).exception(5)
    assert ("the pipe broke" if leaves_the_group else "background tasks") in str(error)

    loop = holder.tasks[0].get_loop()
    callbacks = []
    call_soon = loop.call_soon
    loop.call_soon = lambda *arguments, **named: callbacks.append(0) or call_soon(*arguments, **named)
    time.sleep(0.1)
    assert len(callbacks) < 10
    assert task.start(close).result(5) is None
    task.stop()


def test_a_call_that_raises_cancelled_error_itself_fails_and_the_environment_is_closed():
    class Cancels(Holder):
        async def step(self, message):
            raise asyncio.CancelledError

    holder = Cancels()
    (episode,) = play([holder])
    assert "cancelled" in episode.error and holder.closes == 1


def test_stopping_ends_the_thread_even_amid_a_call():
    task = EnvironmentTask(lambda: None)
    thread = task.start(threading.current_thread).result(5)
    task.start(lambda: asyncio.sleep(60))
    task.stop()
    thread.join(5)
    assert not thread.is_alive()


def test_a_waiting_task_that_nobody_else_holds_is_cancelled_and_not_collected():
    worker, ended = Worker(), Future()

    async def waits():
        try:
            await asyncio.Event().wait()
        except BaseException as error:
            ended.set_result(type(error))
            raise

    worker.start(waits)
    worker.call(lambda: None)
    gc.collect()
    worker.stop()
    assert ended.result(30) is asyncio.CancelledError
