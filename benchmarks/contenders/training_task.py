"""What both trainers are given. Rewards are noise, so that every rollout has a gradient and none can be skipped."""

import zlib
from random import Random

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, GROUP, MICRO_BATCH, LORA_RANK, LR = 4, 8, 8, 8, 1e-5


def prompts(count: int) -> list[str]:
    """Word problems of GSM8K's length, whose answers run on to the limit."""
    random = Random(0)

    def prompt() -> str:
        name, goods = random.choice(["Ada", "Omar", "Lena", "Kofi"]), random.choice(["apples", "pencils", "stamps"])
        boxes, each, sold, price = (random.randint(3, 40) for _ in range(4))
        return (
            f"{name} buys {boxes} boxes with {each} {goods} in each, and sells {sold} of the {goods} at the market for "
            f"{price} cents apiece. The rest go to three neighbours in equal shares. How much does {name} earn, and "
            "what does each neighbour get? Explain every step in full."
        )

    return [prompt() for _ in range(count)]


def reward(reply: str) -> float:
    return zlib.crc32(reply.encode()) / 2**32
