"""Trains a text classifier: a BiLSTM with its own vocabulary, or a pretrained encoder."""

from __future__ import annotations

import os
from typing import Any

import numpy as np
import torch

from tanada.devices.current import device
from tanada.errors import InvalidInput
from tanada.models.neural.process import require
from tanada.models.neural.readers import TextReader, length_of
from tanada.models.signature import Array
from tanada.training import goals
from tanada.training.batches import Batch, Examples, Random, held_out
from tanada.training.checkpoints import seeded
from tanada.training.hub import fetching
from tanada.training.plan import History, Plan
from tanada.training.text.networks import BiLSTM, Encoder
from tanada.training.trainer import train

_SPECIAL = ["[PAD]", "[UNK]", "[START]"]
_UNKNOWN, _START = 1, 2
_WORD_DROPOUT = 0.05
_FEWEST_USES = 10  # of a piece in the vocabulary; rarer words are spelled from smaller pieces
_MOST_PIECES = 30_000


def trained(
    columns: list[list[str]],
    target: Array,
    encoder: str | os.PathLike[str] | None,
    max_tokens: int,
    augment: bool,
    validation: float,
    plan: Plan,
) -> tuple[torch.nn.Module, TextReader, History]:
    rows, held = held_out(len(target), validation, plan.seed, target)
    classes = int(target.max()) + 1
    network: torch.nn.Module
    with seeded(plan.seed):
        if encoder is None:
            tokenizer = vocabulary([texts[row] for texts in columns for row in rows], max_tokens)
            network, reader = BiLSTM(tokenizer.get_vocab_size(), len(columns), classes), TextReader(tokenizer.to_str())
        else:
            network, reader = _pretrained(os.fspath(encoder), classes, max_tokens)
    tokens = reader.tokens(columns)
    examples = [_Texts(reader, [tokens[row] for row in part], target[part], augment) for part in (rows, held)]
    plan = plan._replace(graphs=encoder is None)
    if encoder is None and device().is_gpu and plan.precision == "auto":
        plan = plan._replace(precision="full")  # there a step waits for its kernels' launches, not for their sums
    return network, reader, train(network, examples[0], examples[1], goals.ACCURATE_CLASSES, plan)


def vocabulary(texts: list[str], max_tokens: int) -> Any:
    """Learns pieces of words from the texts, which needs no dictionary, also where words have no spaces between."""
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE(unk_token=_SPECIAL[_UNKNOWN]))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    scripts = pre_tokenizers.Split(Regex(r"\p{Han}+|[\p{Katakana}ー]+|\p{Hiragana}+"), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Whitespace(), scripts])
    options: dict[str, Any] = {"vocab_size": _MOST_PIECES, "min_frequency": _FEWEST_USES, "show_progress": False}
    tokenizer.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=_SPECIAL, **options))
    learnt, tokenizer = tokenizer, Tokenizer(tokenizer.model)  # in which "[PAD]" in a text is only text
    tokenizer.normalizer, tokenizer.pre_tokenizer = learnt.normalizer, learnt.pre_tokenizer
    # So that even an empty text has a token.
    tokenizer.post_processor = processors.TemplateProcessing("[START] $0", special_tokens=[("[START]", _START)])
    tokenizer.enable_truncation(max_tokens)
    return tokenizer


def _pretrained(name: str, classes: int, max_tokens: int) -> tuple[torch.nn.Module, TextReader]:
    require("A pretrained encoder", "transformers")
    import transformers

    source, _, revision = (name, "", "") if os.path.isdir(name) else name.partition("@")  # noqa: PTH112
    place: dict[str, Any] = {"revision": revision or None, "trust_remote_code": False}
    loud = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # type: ignore[no-untyped-call]
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        with fetching(f'The encoder "{name}"', "Give its name on Hugging Face, or a td.Folder that holds it."):
            tokenizer = transformers.AutoTokenizer.from_pretrained(source, **place)
            model = transformers.AutoModelForSequenceClassification.from_pretrained(
                source, num_labels=classes, ignore_mismatched_sizes=True, dtype=torch.float32, **place
            )
    finally:
        transformers.logging.set_verbosity(loud)
    if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.pad_token_id is None:
        raise InvalidInput(
            f'The tokenizer of "{name}" has no padding token, or cannot be stored as a tokenizer.json. '
            'Choose another encoder, such as "FacebookAI/xlm-roberta-base", which reads Japanese too.'
        )
    model.config.pad_token_id = tokenizer.pad_token_id
    backend = tokenizer.backend_tokenizer
    backend.no_padding()
    backend.enable_truncation(min(max_tokens, tokenizer.model_max_length))
    inputs = ["input_ids", "attention_mask", *["token_type_ids"] * (getattr(model.config, "type_vocab_size", 0) > 1)]
    return Encoder(model, inputs), TextReader(backend.to_str(), tokenizer.pad_token_id, inputs)


class _Texts(Examples):
    def __init__(self, reader: TextReader, tokens: list[tuple[list[int], ...]], target: Array, augment: bool) -> None:
        self._reader, self._tokens, self._target = reader, tokens, target.astype(np.int64)
        self._drops_words = augment and not reader.inputs
        self._multiple = 8 if device().is_gpu else 1  # few shapes, so that each kernel or graph is used again
        self.lengths = np.array([length_of(row) for row in tokens])

    def __len__(self) -> int:
        return len(self._tokens)

    def gather(self, chosen: Array, random: Random) -> Batch:
        arrays = self._reader.padded([self._tokens[row] for row in chosen], self._multiple)
        if random and self._drops_words:
            for ids in arrays:
                ids[(ids > _START) & (random.random(ids.shape) < _WORD_DROPOUT)] = _UNKNOWN
        return [torch.from_numpy(each) for each in (*arrays, self._target[chosen])]
