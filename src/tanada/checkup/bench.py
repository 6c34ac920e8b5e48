"""Times plain training loops on this machine's CPU and on its GPU. It is a run, so it waits for both to be free."""

from __future__ import annotations

import itertools
import time
from importlib.util import find_spec
from typing import Any, Literal

from tanada.devices.current import device
from tanada.engine import fitting
from tanada.environments.env import Env
from tanada.flow.operator import operator
from tanada.flow.workflow import built_in

Work = Literal["mobilenet", "bilstm"]
# Its name, and the steps of an epoch: 2,000 pictures, and the 549,367 labelled pairs of SNLI.
WORKS: dict[Work, tuple[str, int]] = {
    "mobilenet": ("MobileNetV2, 160², batch 32", 63),
    "bilstm": ("BiLSTM on sentence pairs, batch 128", 4292),
}
_WARM_UP_STEPS = 2


def _mobilenet() -> tuple[Any, Any, Any]:
    import torch
    import torchvision

    return torchvision.models.mobilenet_v2(num_classes=2), torch.randn(32, 3, 160, 160), torch.randint(2, (32,))


def _bilstm() -> tuple[Any, Any, Any]:
    import torch
    from torch import nn

    class Pairs(nn.Module):  # type: ignore[misc, unused-ignore]
        def __init__(self) -> None:
            super().__init__()
            self.words, self.encoder = nn.Embedding(30_000, 300), nn.LSTM(300, 300, bidirectional=True)
            self.head = nn.Sequential(nn.Linear(1200, 1200), nn.ReLU(), nn.Linear(1200, 3))

        def forward(self, pairs: Any) -> Any:
            states = [state for sentences in pairs for state in self.encoder(self.words(sentences))[1][0]]
            return self.head(torch.cat(states, 1))

    return Pairs(), torch.randint(30_000, (2, 25, 128)), torch.randint(3, (128,))


@operator(cpu="all")
def train(work: Work, seconds: float) -> float:
    """Gives the seconds of one step, in fp32 on random data, with the copy to the device."""
    import torch

    torch.manual_seed(0)
    net, inputs, labels = _mobilenet() if work == "mobilenet" else _bilstm()
    optimizer = torch.optim.Adam(net.to(where := device().torch).parameters(), lr=1e-4)
    began = 0.0
    for done in itertools.count(1 - _WARM_UP_STEPS):
        optimizer.zero_grad()
        loss: Any = torch.nn.functional.cross_entropy(net(inputs.to(where)), labels.to(where))
        loss.backward()
        optimizer.step()
        loss.item()  # waits for the device
        if done <= 0:
            began = time.perf_counter()
        elif time.perf_counter() - began >= seconds:
            break
    return (time.perf_counter() - began) / done


@built_in("bench")
def bench(seconds: float = 10) -> dict[str, float]:
    env = None if find_spec("torch") and find_spec("torchvision") else Env(pip=["torch", "torchvision"])
    places: dict[str, Any] = {"cpu": 0, **({"gpu": "auto"} if fitting.bookable() else {})}
    times: dict[str, Any] = {}
    for work, (place, gpu) in itertools.product(WORKS, places.items()):
        step: Any = train.options(name=(name := f"{work}_{place}"), gpu=gpu, env=env)(work, seconds)
        times[name] = step.after(*times.values()) if times else step
    return times


def measure(seconds: float) -> list[dict[str, Any]]:
    run, rows = bench.run(seconds), []
    for work, (title, steps) in WORKS.items():
        for step in [step for name, step in run.steps.items() if name.startswith(work)]:
            rows.append(
                {
                    "work": title,
                    "device": step.device,
                    "step_seconds": step.output,
                    "epoch_seconds": step.output * steps,
                    "speed_up": None if step.fallbacks and not step.gpus else run.result[f"{work}_cpu"] / step.output,
                    "fallbacks": step.fallbacks,
                }
            )
    return rows
