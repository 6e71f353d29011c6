"""Supervised methods: fine-tuning of a pretrained network, and a small CNN from scratch."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slidekin.core.errors import SlidekinError
from slidekin.core.types import Int64Array
from slidekin.encoders.architectures import EMBEDDING_DIMENSION, load_model
from slidekin.encoders.layouts import read_config
from slidekin.encoders.pooling import POOLING_FUNCTIONS
from slidekin.encoders.registry import get_trainable_network
from slidekin.encoders.weights import fetch_weights
from slidekin.training.context import TrainingContext, split_batches
from slidekin.training.frozen_layers import FrozenBackbone
from slidekin.training.trainer import GradientTrainer

_DROPOUT_RATE, _LOGIT_SCALE, _LABEL_SMOOTHING = 0.3, 10.0, 0.1
_EPOCHS_PER_VIEW, _MAX_VIEW_COUNT = 2, 8


class _SupervisedTrainer(GradientTrainer):
    """The normalized softmax of Zhai and Wu (2019), with label smoothing and dropout.

    Each class is a unit vector in the embedding space, so the logits are the cosine similarity
    that search uses. Rows are weighted by the inverse square root of their class's size.
    """

    loss_name = "Cross-entropy"

    def create_classifier(self, body_learning_rate: float) -> None:
        """Create the class vectors, the class weights and the optimizer."""
        dataset, device = self.context.dataset, self.context.device
        self.auxiliary = nn.Linear(EMBEDDING_DIMENSION, len(dataset.classes), bias=False).to(device)
        class_sizes = np.bincount(dataset.labels[dataset.training_rows])
        class_weights = class_sizes**-0.5 * class_sizes.sum() / (class_sizes**0.5).sum()
        self._class_weights = self.context.copy_to_device(class_weights.astype(np.float32))
        body = (parameter for parameter in self.model.body.parameters() if parameter.requires_grad)
        head = *self.model.embedding.parameters(), *self.auxiliary.parameters()
        self.create_optimizer((body, body_learning_rate), (head, 2e-3))

    @abstractmethod
    def compute_features(self, rows: Int64Array, is_training: bool) -> Tensor:
        """Return the body's pooled output, of shape (len(rows), feature_count)."""

    def compute_metrics(self, rows: Int64Array, stage: int, is_training: bool) -> dict[str, Tensor]:
        labels = self.context.copy_to_device(self.context.dataset.labels[rows])
        centre = self.model.centre
        centred = self.compute_features(rows, is_training).float() - centre
        embedded = self.model.embed_features(
            centre + functional.dropout(centred, _DROPOUT_RATE, is_training)
        )
        class_vectors = functional.normalize(self.auxiliary.get_parameter("weight"))
        logits = _LOGIT_SCALE * embedded @ class_vectors.T
        losses = functional.cross_entropy(
            logits, labels, reduction="none", label_smoothing=_LABEL_SMOOTHING
        )
        return {
            "loss": (losses * self._class_weights[labels]).mean(),
            "accuracy": (logits.argmax(1) == labels).float().mean(),
        }


class CnnTrainer(_SupervisedTrainer):
    """Trains five convolutions with batch normalization, on new augmentations in each epoch."""

    def __init__(self, context: TrainingContext, size_px: int) -> None:
        super().__init__(context, size_px)
        self.model = self.create_untrained_model()
        self.create_classifier(body_learning_rate=3e-3)

    def compute_features(self, rows: Int64Array, is_training: bool) -> Tensor:
        images = self.load_images(rows, augment=is_training)
        with self.context.create_autocast():
            return self.model.train(is_training).pool_features(images)


class FineTuningTrainer(_SupervisedTrainer):
    """Trains the last layers of a pretrained network and a new embedding.

    The frozen layers run once on a few augmented views of each image, and their activations are
    cached on disk. Batch normalization statistics stay fixed, since small batches from a single
    domain would bias them.
    """

    def __init__(self, context: TrainingContext, size_px: int | None) -> None:
        settings = context.settings
        network = get_trainable_network(str(settings.encoder))
        weights_path = fetch_weights(network)
        body = load_model(weights_path).to(context.device).eval()
        size_px = size_px or network.size_px or body.pretrained_cfg["input_size"][-1]
        probes = torch.randn(2, 3, size_px, size_px).to(context.device)
        try:
            feature_count = POOLING_FUNCTIONS[network.pooling](body, probes).shape[1]
        except (RuntimeError, AssertionError) as error:
            raise SlidekinError(
                f"{settings.encoder} does not accept RGB images of size_px={size_px}: {error}"
            ) from error
        super().__init__(context, size_px, body.pretrained_cfg)
        self.model = self.create_model(
            body, feature_count, base=read_config(weights_path), pooling=network.pooling
        )
        self._backbone = FrozenBackbone(body, self.model.pool_features, probes, settings.tuned or 0)
        if self._backbone.is_split:
            self._cache_activations(self._backbone.run_frozen_layers(probes).shape[1:])
        batches = split_batches(context.sample_training_rows())
        features = [self.compute_features(rows, is_training=False) for rows in batches]
        self.model.fit_standardisation(torch.cat(features))
        self.create_classifier(body_learning_rate=3e-4 if settings.tuned != 1 else 1e-4)

    def compute_features(self, rows: Int64Array, is_training: bool) -> Tensor:
        if not self._backbone.is_split:
            images = self.load_images(rows, augment=is_training)
            with self.context.create_autocast():
                return self.model.pool_features(images)
        views = torch.randint(len(self._cache), (len(rows),)).numpy() if is_training else 0
        activations = self.context.copy_to_device(self._cache[views, rows]).view(torch.bfloat16)
        with self.context.create_autocast():
            if not torch.is_autocast_enabled(self.context.device.type):
                activations = activations.float()
            return self._backbone.run_trainable_layers(activations)

    def _cache_activations(self, shape: torch.Size) -> None:
        """Fill ``_cache``, of shape (view_count, row_count, *shape).

        View 0 is not augmented. It is the only view of a validation row.
        """
        dataset, epoch_count = self.context.dataset, self.context.settings.epochs
        row_count = len(dataset.labels)
        view_count = min(math.ceil(epoch_count / _EPOCHS_PER_VIEW), _MAX_VIEW_COUNT)
        # bfloat16 is stored as int16: NumPy lacks that type, and float16 could overflow.
        self._cache = self.context.create_memmap((view_count, row_count, *shape), np.int16)
        batches = [
            (view, rows)
            for view in range(view_count)
            for rows in split_batches(dataset.training_rows if view else np.arange(row_count))
        ]
        for completed_count, (view, rows) in enumerate(batches, 1):
            images = self.load_images(rows, augment=view > 0)
            with self.context.create_autocast():
                activations = self._backbone.run_frozen_layers(images)
            self._cache[view, rows] = activations.bfloat16().view(torch.int16).cpu().numpy()
            self.context.progress("running the frozen layers", completed_count / len(batches))
