"""A BiLSTM on JSICK's sentence pairs, in batches of 32, on the CPU. `JSICK` names the folder of train.tsv and test.tsv.

The peer shuffles, and pads each side of each batch to its longest sentence. It does not pack, which would be slower.
See training.py for what is timed.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks import training
from benchmarks.harness import Bench, Failed, Figures, Row

TEXT, PAIR, LABEL = "sentence_A_Ja", "sentence_B_Ja", "entailment_label_Ja"
EPOCHS = 10


def files() -> list[str]:
    folder = Path(os.environ.get("JSICK") or Path(__file__).resolve().parents[2] / "shared/data/jsick")
    if len(found := [str(path) for part in ("train", "test") for path in folder.glob(f"{part}.tsv*")]) != 2:
        raise Failed("Set JSICK to the folder that holds JSICK's train.tsv and test.tsv.")
    return found


def tanada(train: str, test: str, epochs: int, seed: int) -> Figures:
    import tanada as td
    from tanada import ops

    @td.workflow
    def flow() -> td.Model:
        return ops.train_text_classifier(td.Dataset(train), TEXT, LABEL, PAIR, epochs=epochs, patience=None, seed=seed)

    return training.by_tanada(flow, test)


def padded(train: str, test: str, epochs: int, seed: int) -> Figures:
    import pandas as pd
    import torch
    from torch import nn

    from tanada.training.text.classifying import vocabulary

    torch.manual_seed(seed)
    frame = pd.read_csv(train, sep="\t").sample(frac=1, random_state=seed)
    parts, classes = [frame[500:], frame[:500], pd.read_csv(test, sep="\t")], sorted(set(frame[LABEL]))
    tokenizer = vocabulary([*parts[0][TEXT], *parts[0][PAIR]], 128)

    def collate(rows: list[Any]) -> list[torch.Tensor]:
        *sides, labels = zip(*rows, strict=True)
        return [*(nn.utils.rnn.pad_sequence(list(side)) for side in sides), torch.tensor(labels)]

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.lstm = nn.Embedding(tokenizer.get_vocab_size(), 128), nn.LSTM(128, 256, bidirectional=True)
            nn.init.normal_(self.words.weight, std=0.3)
            self.decide = nn.Sequential(nn.Dropout(0.2), nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, len(classes)))

        def forward(self, *sides: torch.Tensor) -> torch.Tensor:
            a, b = (self.lstm(self.words(ids))[0].masked_fill(ids[..., None] == 0, -1).max(0).values for ids in sides)
            return self.decide(torch.cat([a, b, (a - b).abs(), a * b], dim=1))

    loaders = []
    for part in parts:
        ids = ([torch.tensor(each.ids) for each in tokenizer.encode_batch(list(part[name]))] for name in (TEXT, PAIR))
        rows = list(zip(*ids, map(classes.index, part[LABEL]), strict=True))
        loaders.append(torch.utils.data.DataLoader(rows, 32, shuffle=part is parts[0], collate_fn=collate))
    return training.plain_loop(Network(), loaders, epochs, 2e-3)


def measure(bench: Bench) -> Iterator[Row]:
    sides = (training.side(way, *files(), EPOCHS, **training.NO_GPU) for way in (tanada, padded))
    yield from training.rows(bench, "text_training", "padding per batch", "≥ 2×", *sides)
