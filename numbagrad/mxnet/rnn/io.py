"""Sentences as numbers, in batches of one length."""

from __future__ import annotations

import bisect
import itertools
import logging
import random
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from numbagrad.mxnet.io import DataBatch, DataDesc, DataIter
from numbagrad.mxnet.ndarray.tensors.creation import array

__all__ = ["BucketSentenceIter", "encode_sentences"]


def encode_sentences(
    sentences: Iterable[Iterable[Hashable]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Hashable = "\n",
    start_label: int = 0,
    unknown_token: Hashable = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """The sentences as numbers, and the vocabulary: a new one, or `vocab`, whose missing words are `unknown_token`."""
    known = {invalid_key: invalid_label} if vocab is None else vocab
    taken = {invalid_label, *known.values()}
    free = (label for label in itertools.count(start_label) if label not in taken)

    def label_of(word: Hashable) -> int:
        if word not in known and vocab is not None:
            if unknown_token is None:
                raise ValueError(f"the vocabulary has no word {word!r}, and there is no unknown_token")
            word = unknown_token
        return known[word] if word in known else known.setdefault(word, next(free))

    return [list(map(label_of, sentence)) for sentence in sentences], known


class BucketSentenceIter(DataIter):
    """Pads each sentence to the shortest of `buckets` that holds it. A word's label is the next word.

    By default, each length that fills a batch is a bucket. The order follows Python's and NumPy's random numbers.
    """

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        if layout.find("N") not in (0, 1):
            raise ValueError(f"the layout must be 'NT' or 'TN', got {layout!r}")
        lengths = sorted(buckets or [n for n, count in Counter(map(len, sentences)).items() if count >= batch_size])
        groups: list[list[Any]] = [[] for _ in lengths]
        for sentence in sentences:
            if (place := bisect.bisect_left(lengths, len(sentence))) < len(lengths):
                groups[place].append([*sentence, *[invalid_label] * (lengths[place] - len(sentence))])
        self.data = [np.array(rows, dtype) for rows in groups if rows]
        if not self.data:
            raise ValueError(f"no sentence fits one of the buckets {lengths}")
        if dropped := len(sentences) - sum(map(len, self.data)):
            logging.getLogger().warning("discarded %d sentences that are longer than the largest bucket", dropped)
        self.buckets = [rows.shape[1] for rows in self.data]
        self.data_name, self.label_name, self.dtype, self.invalid_label = data_name, label_name, dtype, invalid_label
        self.layout, self.major_axis, self.default_bucket_key = layout, layout.find("N"), self.buckets[-1]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        starts = (range(0, len(rows) - batch_size + 1, batch_size) for rows in self.data)
        self.idx = [(bucket, start) for bucket, each in enumerate(starts) for start in each]
        self.reset()

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (length, self.batch_size) if self.major_axis else (self.batch_size, length)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words = self.data[bucket][start : start + self.batch_size]
        following = np.full_like(words, self.invalid_label)
        following[:, :-1] = words[:, 1:]
        data, label = ([array(x.T if self.major_axis else x, dtype=self.dtype)] for x in (words, following))
        return DataBatch(data, label, 0, None, self.buckets[bucket], *self._described(self.buckets[bucket]))
