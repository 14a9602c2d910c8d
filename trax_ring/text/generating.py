"""Continuing prompts and conversations with a language model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trax_ring import layers as tl
from trax_ring.data.vocabularies import Messages, Tokenizer
from trax_ring.layers.caches import shifts_input
from trax_ring.support.checks import check_counts
from trax_ring.support.progress import progress_bar
from trax_ring.text.prompts import Prompts, decoder_for
from trax_ring.text.sampling import Sampling

Prompt = str | Messages
Stops = str | int | Collection[str | int]

_HALF_A_CHARACTER = "\ufffd"


def generate(
    model: tl.Layer,
    tokenizer: Tokenizer,
    prompt: Prompt | Sequence[Prompt],
    max_tokens: int = 100,
    temperature: float | None = None,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: Stops = (),
    seed: int | None = None,
) -> str | list[str]:
    """The text that follows `prompt`, or a list of such texts for a list of prompts.

    Args:
      model: A causal language model with its weights, in any mode.
      tokenizer: Its tokenizer. The tokens that end a text there also end the continuation, and
        its `generation_config` says how to sample where this call does not. If neither does, the
        temperature is 1.
      prompt: A text, or messages such as `[{"role": "user", "content": "Hi"}]` for the model's
        chat template. A list of either runs as one batch.
      max_tokens: The most new tokens. They must fit the model's context along with the prompt.
      temperature: 1 samples the model's distribution, and 0 takes the likeliest token.
      top_k: Samples among this many likeliest tokens.
      top_p: Samples among the fewest likeliest tokens that have this much probability together.
      stop: Further texts or token ids that end the continuation, and are left out of it.
      seed: Makes the samples repeatable.
    """
    is_one = _is_one(prompt)
    prompts: Any = [prompt] if is_one else list(prompt)
    sampling = Sampling.of(
        tokenizer.generation_config, temperature=temperature, top_k=top_k, top_p=top_p
    )
    steps = _pieces(model, tokenizer, prompts, max_tokens, sampling, stop, seed)
    columns = list(progress_bar("Generating", steps, total=max_tokens, unit="token"))
    texts = ["".join(pieces[row] for pieces in columns) for row in range(len(prompts))]
    return texts[0] if is_one else texts


def stream(
    model: tl.Layer,
    tokenizer: Tokenizer,
    prompt: Prompt,
    max_tokens: int = 100,
    temperature: float | None = None,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: Stops = (),
    seed: int | None = None,
) -> Iterator[str]:
    """Yields what `generate` gives for one prompt, piece by piece as soon as each is certain."""
    if not _is_one(prompt):
        raise ValueError("stream takes one prompt. For a list of them, use generate.")
    sampling = Sampling.of(
        tokenizer.generation_config, temperature=temperature, top_k=top_k, top_p=top_p
    )
    steps = _pieces(model, tokenizer, [prompt], max_tokens, sampling, stop, seed)
    return (piece for (piece,) in steps if piece)


def generate_tokens(
    model: tl.Layer,
    prompts: Prompts,
    max_tokens: int = 100,
    temperature: float = 1.0,
    *,
    top_k: int | None = None,
    top_p: float | None = None,
    stop: Collection[int] = (),
    seed: int | None = None,
) -> list[list[int]]:
    """`generate` without a tokenizer: the new ids for each list of ids, up to one in `stop`."""
    if not all(np.ndim(prompt) == 1 for prompt in prompts):
        raise ValueError("generate_tokens takes a list of lists of ids. Write [ids] for one.")
    rows: list[list[int]] = [[] for _ in prompts]
    open_rows = set(range(len(rows)))
    for tokens in _tokens(model, prompts, max_tokens, Sampling(temperature, top_k, top_p), seed):
        open_rows = {row for row in open_rows if tokens[row] not in stop}
        for row in open_rows:
            rows[row].append(tokens[row])
        if not open_rows:
            break
    return rows


class _Continuation:
    """The text of one row as its tokens arrive."""

    def __init__(self, tokenizer: Tokenizer, prompt: Sequence[int], stop: Stops) -> None:
        stops = [stop] if isinstance(stop, str | int) else list(stop)
        if "" in stops:
            raise ValueError("An empty text would stop at once. Leave it out of stop.")
        self._texts = [item for item in stops if isinstance(item, str)]
        self._ends = {*tokenizer.end_ids, *(item for item in stops if not isinstance(item, str))}
        # Special tokens leave no text to be found in.
        spelt = (tokenizer.encode(text, special=False) for text in self._texts)
        self._ends |= {ids[0] for ids in spelt if len(ids) == 1 and not tokenizer.decode(ids)}
        # A token is decoded after all before it, which decide whether it starts with a space.
        self._tokenizer, self._decoded = tokenizer, list(prompt)
        self._waiting: list[int] = []
        self._text, self._n_given = "", 0
        self.has_ended = False

    def add(self, token: int, is_last: bool) -> str:
        """The text that no later token can change, or show to be the start of a stop."""
        if self.has_ended:
            return ""
        if token not in self._ends:
            self._waiting.append(token)
        self._decode_waiting(is_last or token in self._ends)
        text = self._text
        found = [text.index(stop) for stop in self._texts if stop in text]
        self.has_ended = is_last or token in self._ends or bool(found)
        text = text[: min(found, default=None)]
        if not self.has_ended:
            starts = (stop[:n] for stop in self._texts for n in range(1, len(stop)))
            text = min((text.removesuffix(start) for start in starts), key=len, default=text)
        piece = text[self._n_given :]
        self._n_given += len(piece)
        return piece

    def _decode_waiting(self, is_last: bool) -> None:
        """Adds the waiting tokens to the text, unless they end in the middle of a character."""
        before = self._tokenizer.decode(self._decoded)
        whole = self._tokenizer.decode(self._decoded + self._waiting)
        if whole.endswith(_HALF_A_CHARACTER) and not is_last:
            return
        # One stray byte spoils the whole run of byte tokens that it is decoded with.
        new = whole[len(before) :]
        if _HALF_A_CHARACTER not in new:
            self._decoded += self._waiting
        elif not whole.startswith(before):
            new = self._tokenizer.decode(self._waiting)
        self._text += new
        self._waiting = []


def _pieces(
    model: tl.Layer,
    tokenizer: Tokenizer,
    prompts: Sequence[Prompt],
    max_tokens: int,
    sampling: Sampling,
    stop: Stops,
    seed: int | None,
) -> Iterator[list[str]]:
    """For each new token, what it adds to the text of each row."""
    ids = [
        tokenizer.encode(p) if isinstance(p, str) else tokenizer.encode(tokenizer.chat(p), False)
        for p in prompts
    ]
    if not shifts_input(model):  # A document starts where another has ended.
        ids = [row or list(tokenizer.end_ids[:1]) for row in ids]
    rows = [_Continuation(tokenizer, row, stop) for row in ids]
    columns = _tokens(model, ids, max_tokens, sampling, seed)

    def steps() -> Iterator[list[str]]:
        for count, tokens in enumerate(columns, 1):
            yield [row.add(t, count == max_tokens) for row, t in zip(rows, tokens, strict=True)]
            if all(row.has_ended for row in rows):
                return

    return steps()


def _tokens(
    model: tl.Layer, prompts: Prompts, max_tokens: int, sampling: Sampling, seed: int | None
) -> Iterator[list[int]]:
    """A token for each row, `max_tokens` times. What is wrong with the call is raised at once."""
    check_counts(0, max_tokens=max_tokens)
    if not len(prompts):
        return iter(())
    decoder, first = decoder_for(model, prompts, max_tokens)
    # A row's samples do not depend on the rows after it.
    generators = np.random.default_rng(seed).spawn(len(prompts))

    def steps() -> Iterator[list[int]]:
        fed, rows = first, [list(prompt) for prompt in prompts]
        for _ in range(max_tokens):
            tokens = list(map(sampling.choose, decoder.feed(fed), rows, generators))
            for row, token in zip(rows, tokens, strict=True):
                row.append(token)
            fed = np.array(tokens, np.int32)[:, None]
            yield tokens

    return steps()


def _is_one(prompt: Prompt | Sequence[Prompt]) -> bool:
    if not isinstance(prompt, Collection) or isinstance(prompt, Mapping | bytes):
        raise ValueError(f"A prompt is a text or a list of messages; got {prompt!r}.")
    return isinstance(prompt, str) or any(isinstance(item, Mapping) for item in prompt)
