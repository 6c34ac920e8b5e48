"""What the training cases share. Each side trains from files in a process of its own, once for each seed.

Timed: the whole process up to the trained model, imports included; and, apart, an epoch after the first. Both sides
have the same network, tokens, epochs, AdamW and schedule, and validate after each epoch. Tanada's side is a recorded
run, with checkpoints and an ONNX export. Accuracy is on a test set that neither has seen, and is not timed.
"""

import itertools
import math
import re
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.harness import PYTHON, Bench, Figures, Row, call, versus

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def side(function: Callable[..., Figures], *arguments: Any, **variables: str) -> Callable[[], Figures]:
    seeds = itertools.count()

    def once() -> Figures:
        began, figures = time.time(), call(PYTHON, function, *arguments, next(seeds), **variables)
        return {**figures, "seconds": figures["trained_at"] - began}

    return once


def rows(bench: Bench, case: str, peer: str, target: str, *sides: Callable[[], Figures]) -> Iterator[Row]:
    ours, theirs, *on_cpu = bench.medians(*sides)
    yield versus(f"{case}: whole process", ours["seconds"], peer, theirs["seconds"], target)
    yield versus(f"{case}: an epoch", ours["epoch"], peer, theirs["epoch"], target)
    for figures in on_cpu:
        yield versus(f"{case}: an epoch", ours["epoch"], "the same loop on the CPU", figures["epoch"], "≥ 38×")
    gain = 100 * (ours["accuracy"] - theirs["accuracy"])
    yield Row(f"{case}: accuracy", f"{ours['accuracy']:.1%}", f"{theirs['accuracy']:.1%}", f"{gain:+.1f}", "≥ −1 point")


def by_tanada(workflow: Any, test: Any) -> Figures:
    from tanada import ops

    run = workflow.run()
    trained_at, times = time.time(), re.findall(r"Epoch .* \(([\d.e+-]+) s\)", run.logs())
    accuracy = ops.evaluate(run.result, test, ["accuracy"])["accuracy"]
    return {"trained_at": trained_at, "epoch": statistics.median(map(float, times[1:])), "accuracy": accuracy}


def plain_loop(network: Any, loaders: list[Any], epochs: int, rate: float) -> Figures:
    """In float32. The loaders are for training, validation and the test."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    optimizer, steps = torch.optim.AdamW(network.to(device).parameters(), rate), epochs * len(loaders[0])
    rising = max(1, steps // 10)

    def share(step: int) -> float:
        return min(1, (step + 1) / rising) * (1 + math.cos(math.pi * max(0, step - rising) / (steps - rising))) / 2

    @torch.no_grad()
    def accuracy(loader: Any) -> float:
        network.eval()
        hits = [network(*(x.to(device) for x in inputs)).argmax(1).cpu() == labels for *inputs, labels in loader]
        return torch.cat(hits).double().mean().item()

    schedule, times, best = torch.optim.lr_scheduler.LambdaLR(optimizer, share), [], (-1.0, {})
    for _ in range(epochs):
        began = time.monotonic()
        network.train()
        for *inputs, labels in loaders[0]:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(*(x.to(device) for x in inputs)), labels.to(device))
            loss.backward()
            optimizer.step()
            schedule.step()
            loss.item()
        if (score := accuracy(loaders[1])) > best[0]:
            best = score, {name: weight.clone() for name, weight in network.state_dict().items()}
        times.append(time.monotonic() - began)
    network.load_state_dict(best[1])
    return {"trained_at": time.time(), "epoch": statistics.median(times[1:]), "accuracy": accuracy(loaders[2])}
