"""Ranking in the joint layer of a deep Boltzmann machine over words and image features."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from slidekin.boltzmann.deep import JOINT_LAYER, MultimodalDBM
from slidekin.boltzmann.rbm import Units
from slidekin.core.errors import SlidekinError
from slidekin.core.types import Arrays, Features
from slidekin.hashing.linear import compute_principal_axes
from slidekin.hashing.normalization import fit_normalization, normalize_features, scale_to_unit_norm
from slidekin.rerank.protocol import Ranking, RerankContext
from slidekin.rerank.rankings import deduplicate_hits, sort_by_distance
from slidekin.rerank.text import TextFusionReranker

_SAMPLE_ROWS = 2048
_MAX_WORD_LENGTH = 40
_BATCH_ROWS = 2048
_COMPONENT_COUNT = 64
_VOCABULARY_SIZE = 1000
_LAYER_SIZES = 128, 64, 32
_PRETRAINING_EPOCHS = 6
_TRAINING_STEPS = 1200
_LEARNING_RATE = 0.005
"""At ten times this rate the Markov chains lag the weights, and the joint layer can collapse."""
_MODEL_KEY = (
    "Boltzmann(pool=100, weights=(0.15, 0.7), witnesses=20, neighbours=10, smoothing=5.0, "
    "axes=64, vocabulary=1000, sizes=(128, 64, 32), epochs=6, steps=1200, rate=0.005)"
)
"""Archives store the fitted model under this key. Change it whenever the fitting changes."""


@dataclass(frozen=True, slots=True)
class BoltzmannReranker(TextFusionReranker):
    """Sorts the text fusion candidates by the cosine distance of their joint-layer means.

    The model is fitted on a sample of tiles, each with its source's words, and is stored in the
    collection. Its inputs are the leading principal components of the features and the most
    frequent words. If the query has no image, or no known word, that modality is inferred.
    """

    def retrieve_candidates(self, context: RerankContext, k: int) -> Sequence[Ranking]:
        retriever, depth = context.retriever, max(k, self.pool_size)
        if retriever.metric == "local":
            raise SlidekinError("dbm does not support local descriptors; choose another --encoder")
        if context.text is None:
            return [retriever.retrieve_nearest(retriever.query_features, depth)]
        return super().retrieve_candidates(context, depth)

    def rerank(self, context: RerankContext, rankings: Sequence[Ranking]) -> Ranking:
        retriever, corpus = context.retriever, context.corpus
        query = retriever.query_features
        state = corpus.get_or_fit_model(_MODEL_KEY, lambda: fit_model(context))
        model, vocabulary = MultimodalDBM.from_state(state), state["vocabulary"].tolist()

        def infer_joint_layer(features: Features, words: Units | None) -> Units:
            images = _project_features(state, features, retriever.metric) if len(features) else None
            return scale_to_unit_norm(
                model.infer_layers(images, words)[JOINT_LAYER] - model.offsets[JOINT_LAYER]
            )

        query_words = context.text.words if context.text else ()
        words = _encode_words(vocabulary, [query_words] * max(1, len(query)))
        query_codes = infer_joint_layer(query, words if words.any() or not len(query) else None)
        rows, _ = deduplicate_hits(retriever, [ranking.rows for ranking in rankings])
        cosines = []
        for batch in np.array_split(rows, -(-len(rows) // _BATCH_ROWS)):
            words = _encode_words(vocabulary, corpus.list_words(batch))
            codes = infer_joint_layer(retriever.get_features(batch), words)
            cosines.append((query_codes @ codes.T).max(axis=0))
        return sort_by_distance(rows, (1 - np.hstack(cosines)).clip(min=0))


def fit_model(context: RerankContext) -> Arrays:
    """Return the feature projection, the vocabulary and the parameters of a trained machine."""
    rows, metric = context.corpus.sample_rows(_SAMPLE_ROWS), context.retriever.metric
    features, texts = context.retriever.get_features(rows), context.corpus.list_words(rows)
    vectors = _unpack_features(features, metric)
    state = dict(fit_normalization(vectors, metric, None))
    squares, axes = compute_principal_axes(normalize_features(state, vectors), _COMPONENT_COUNT)
    squares, axes = squares[: vectors.shape[1]], axes[:, : vectors.shape[1]]
    state["axes"] = axes * np.float32(np.sqrt(len(rows) / (squares.mean() or 1)))
    vocabulary = _build_vocabulary(texts)
    inputs = _project_features(state, features, metric), _encode_words(vocabulary, texts)
    with threadpool_limits(1):  # For matrices this small, threads only add synchronization.
        model = MultimodalDBM.pretrain_layers(*inputs, _LAYER_SIZES, _PRETRAINING_EPOCHS)
        model.train_jointly(*inputs, _TRAINING_STEPS, _LEARNING_RATE)
    return {**state, **model.get_state(), "vocabulary": np.array(vocabulary)}


def _build_vocabulary(texts: Sequence[Sequence[str]]) -> list[str]:
    """Return the most frequent words, except those in every text. The result is never empty."""
    distinct = set(map(frozenset, texts))
    counts = Counter(word for text in distinct for word in text if len(word) <= _MAX_WORD_LENGTH)
    informative = [word for word, count in counts.items() if count < len(distinct)]
    return sorted(informative, key=lambda word: (-counts[word], word))[:_VOCABULARY_SIZE] or [""]


def _unpack_features(features: Features, metric: str) -> Features:
    return np.unpackbits(features, axis=1) if metric == "hamming" else features


def _project_features(state: Arrays, features: Features, metric: str) -> Units:
    return normalize_features(state, _unpack_features(features, metric)) @ state["axes"]


def _encode_words(vocabulary: Sequence[str], texts: Sequence[Iterable[str]]) -> Units:
    """Return a multi-hot matrix, shaped (texts, vocabulary)."""
    columns = {word: column for column, word in enumerate(vocabulary)}
    matrix = np.zeros((len(texts), len(vocabulary)), np.float32)
    for row, text in zip(matrix, texts, strict=True):
        row[[columns[word] for word in text if word in columns]] = 1
    return matrix
