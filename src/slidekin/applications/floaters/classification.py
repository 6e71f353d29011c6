"""Classifying a slide's components as host tissue or foreign, from their features alone.

Distances are in the unit of ``Projection``. The constants were set on the tuning cases of
benchmarks/floaters.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from slidekin.applications.floaters.projection import Projection
from slidekin.core.types import BoolArray, Features, Float64Array
from slidekin.rerank.protocol import Ranking

THRESHOLD = 0.5
_MATCH_COUNT = 3

# Components within this distance are the same tissue.
_SAME_TISSUE_DISTANCE = 1.05
# A stored slide within this distance of the host tissue is treated as another section of it.
_SECTION_DISTANCE = 1.3
# A stored slide within this distance of a component can be its origin.
_ORIGIN_DISTANCE = 1.6
# A component that matches a stored slide closely is a floater at this distance from the host,
# provided that the host is at least the ratio times as far from that slide as the component is.
_MATCHED_FLOATER_DISTANCE = 0.95
_MIN_ORIGIN_RATIO = 1.3
# A component that matches no stored slide is a floater at this distance from the host.
_UNMATCHED_FLOATER_DISTANCE = 2.5
_BASELINE_WEIGHT = 0.3
_MAX_CLEARED_SCORE = 0.4
_MAX_UNMATCHED_SUSPECTS = 10
_MAX_HOST_TILES = 256


@dataclass(frozen=True, slots=True)
class ComponentResult:
    """A component is a suspect if ``score`` exceeds ``THRESHOLD``.

    ``matches`` has row indices within the stored slide at index ``nearest_slide``.
    """

    score: float = 0.0
    nearest_slide: int | None = None
    is_origin: bool = False
    matches: Ranking | None = None


def classify_components(
    metric: str, components: Sequence[Features], areas: Float64Array, slides: Sequence[Features]
) -> list[ComponentResult]:
    """Classify ``components``, given their ``areas`` in tiles and the tiles of stored ``slides``.

    The first pass takes the majority tissue as the host. The second takes the components that the
    first has cleared: they link a biopsy's tissue types, and can overrule a first host that was
    itself a floater.
    """
    scorer = _ComponentScorer(metric, components, areas, slides)
    # The weight is the width minus half a tile, so several small components outweigh a large one.
    weights = np.maximum(np.sqrt(areas) - 0.5, areas / 100)
    is_host = scorer.find_majority_tissue(weights)
    results = scorer.score_against_host(is_host)
    is_cleared = ~is_host & (np.array([result.score for result in results]) < _MAX_CLEARED_SCORE)
    is_overruled = weights[is_cleared].sum() > weights[is_host].sum()
    if is_cleared.any() and (is_overruled or not (is_host | is_cleared).all()):
        for index, second in enumerate(scorer.score_against_host(is_cleared)):
            if is_host[index] and is_overruled:
                results[index] = second
            elif not (is_host[index] or is_cleared[index]):
                results[index] = _combine_results(results[index], second)
    results = [r if r.score > THRESHOLD else ComponentResult(r.score) for r in results]
    return _clear_microarray(results)


class _ComponentScorer:
    """Measures components under two projections.

    The baseline is fitted without this slide, and may miss what distinguishes it. A projection that
    is also fitted on the host tissue exaggerates how the other components differ from the host.
    """

    def __init__(
        self,
        metric: str,
        components: Sequence[Features],
        areas: Float64Array,
        slides: Sequence[Features],
    ) -> None:
        self._metric, self._components = metric, components
        self._areas, self._slides = areas, slides
        baseline = Projection(metric, [*slides, *components], len(slides) or 1)
        distances = np.array([baseline.compute_distances(features) for features in components])
        self._to_slides, self._pairwise = np.split(distances, [len(slides)], axis=1)

    def find_majority_tissue(self, weights: Float64Array) -> BoolArray:
        """Flag the component with the most support, and all components of the same tissue.

        Two components support each other if neither is foreign to the other, or if both match one
        stored slide.
        """
        pairwise = np.minimum(self._pairwise, self._pairwise.T)
        evidence = np.array(
            [_compute_evidence(d, self._to_slides, self._areas)[0] for d in pairwise]
        )
        # The baseline projection alone is unreliable, so its evidence is discounted.
        affinity = 1 - _compute_score(0.8 * np.maximum(evidence, evidence.T))
        is_section, identity = self._to_slides < _SECTION_DISTANCE, np.eye(len(weights), dtype=bool)
        affinity[(is_section @ is_section.T) | identity] = 1
        support = affinity @ weights
        anchor = np.argmax(np.where(support >= 0.95 * support.max(), weights, 0))
        return (self._pairwise[:, anchor] < _SAME_TISSUE_DISTANCE) | identity[anchor]

    def score_against_host(self, is_host: BoolArray) -> list[ComponentResult]:
        """Score all components, assuming that those in ``is_host`` are the slide's own tissue."""
        if is_host.all():
            return [ComponentResult()] * len(is_host)
        host_to_slides = np.average(self._to_slides[is_host], axis=0, weights=self._areas[is_host])
        is_section = host_to_slides < _SECTION_DISTANCE
        other_slides = np.flatnonzero(~is_section).tolist()
        host_groups = [*compress(self._components, is_host), *compress(self._slides, is_section)]
        groups = [*compress(self._slides, ~is_section), _sample_tiles(host_groups)]
        projection = Projection(self._metric, groups, len(groups))
        fitted = np.array([projection.compute_distances(features) for features in self._components])
        baseline = np.hstack([self._to_slides[:, is_section], self._pairwise[:, is_host]])
        to_host = baseline.min(axis=1) ** _BASELINE_WEIGHT * fitted[:, -1] ** (1 - _BASELINE_WEIGHT)
        evidence, has_origin = _compute_evidence(to_host, fitted[:, :-1], self._areas)
        evidence[is_host] = 0
        results = [ComponentResult(score) for score in _compute_score(evidence).tolist()]
        for index in np.flatnonzero(evidence > 1).tolist() if other_slides else ():
            group = int(fitted[index, :-1].argmin())
            slide = other_slides[group]
            if has_origin[index]:
                ratio = host_to_slides[slide] / max(1, self._to_slides[index, slide])
                evidence[index] = min(evidence[index], (ratio / _MIN_ORIGIN_RATIO) ** 2)
            matches = projection.find_nearest_tiles(self._components[index], group, _MATCH_COUNT)
            score = float(_compute_score(evidence[index]))
            results[index] = ComponentResult(score, slide, bool(has_origin[index]), matches)
        return results


def _compute_evidence(
    to_host: Float64Array, to_slides: Float64Array, areas: Float64Array
) -> tuple[Float64Array, BoolArray]:
    """Return each component's evidence, over 1 if it is foreign, and whether it has an origin."""
    # Tiles of a tiny component are mirrored and partly background, so they differ from everything.
    unmatched = to_host / _UNMATCHED_FLOATER_DISTANCE * np.sqrt(np.minimum(areas, 1))
    to_nearest = to_slides.min(axis=1, initial=np.inf)
    has_origin = to_nearest < _ORIGIN_DISTANCE
    matched = to_host / np.clip(to_nearest, 1, _ORIGIN_DISTANCE) ** 1.5 / _MATCHED_FLOATER_DISTANCE
    return np.where(has_origin, matched, unmatched), has_origin


def _compute_score(evidence: Float64Array) -> Float64Array:
    """Map ``evidence`` to [0, 1), so that 1 maps to ``THRESHOLD``."""
    return evidence**4 / (1 + evidence**4)


def _sample_tiles(groups: Sequence[Features]) -> Features:
    """Return at most as many tiles as a stored slide has, shuffled so the fit sees all groups."""
    tiles = np.vstack(groups)
    return tiles[np.random.default_rng(0).permutation(len(tiles))[:_MAX_HOST_TILES]]


def _combine_results(first: ComponentResult, second: ComponentResult) -> ComponentResult:
    stronger = max(first, second, key=lambda result: (result.is_origin, result.score))
    return replace(stronger, score=(first.score + second.score) / 2)


def _clear_microarray(results: list[ComponentResult]) -> list[ComponentResult]:
    """Clear suspects with no origin if they are many, as the cores of a tissue microarray are."""
    is_unmatched = [result.score > THRESHOLD and not result.is_origin for result in results]
    if sum(is_unmatched) <= _MAX_UNMATCHED_SUSPECTS:
        return results
    pairs = zip(results, is_unmatched, strict=True)
    return [ComponentResult(THRESHOLD) if unmatched else result for result, unmatched in pairs]
