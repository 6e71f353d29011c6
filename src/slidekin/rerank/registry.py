"""The registry of rerankers."""

from slidekin.core.registry import Registry, RegistryEntry

RERANKERS = Registry(
    "reranker",
    RegistryEntry(
        "feedback",
        "Learns from the marks on this query's hits, and searches again",
        "slidekin.rerank.feedback:FeedbackReranker",
    ),
    RegistryEntry(
        "graph",
        "Query-specific graph fusion of all the feature sets; also re-ranks a single one",
        "slidekin.rerank.graph:GraphFusionReranker",
    ),
    RegistryEntry(
        "rrf",
        "Reciprocal rank fusion of all the feature sets, and of any text",
        "slidekin.rerank.rrf:ReciprocalRankReranker",
    ),
    RegistryEntry(
        "diverse",
        "Diversifies the hits by source and by similarity to each other",
        "slidekin.rerank.diverse:DiversityReranker",
    ),
    RegistryEntry(
        "text",
        "By the text alone, one hit a source; the default with no image",
        "slidekin.rerank.text:TextReranker",
    ),
    RegistryEntry(
        "text_first",
        "Only the sources that match the text, in order of similarity to the image",
        "slidekin.rerank.text:TextFirstReranker",
    ),
    RegistryEntry(
        "text_fused",
        "Weighs text and image by how well they agree; the default where both are given",
        "slidekin.rerank.text:TextFusionReranker",
    ),
    RegistryEntry(
        "dbm",
        "A deep Boltzmann machine over words and image features, fitted on first use",
        "slidekin.rerank.dbm:BoltzmannReranker",
    ),
)
