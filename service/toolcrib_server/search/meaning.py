"""A tool's meaning as one vector, and its similarity to a query's."""

import numpy as np
from numpy.typing import NDArray

from toolcrib_server.catalog.tools import Tool, Toolset
from toolcrib_server.search.parameters import parameters_of
from toolcrib_server.search.words import as_phrase

# More than the model reads.
_MAX_CHARACTERS = 1000
_MAX_CHOICES = 8
# Vectors are whole numbers of this length. Their products fit in 16 bits and are exact, so a
# tool's score does not depend on its row, as it would with floating-point sums.
_LENGTH = 176


def texts_of(tool: Tool, toolset: Toolset) -> list[tuple[str, float]]:
    """The texts to embed, with weights. In one text, a long description would drown the name."""
    name, server = as_phrase(tool.source_name), as_phrase(tool.mcp_server)
    inputs = ", ".join(
        " ".join([as_phrase(parameter.name), *parameter.choices[:_MAX_CHOICES]])
        for parameter in parameters_of(tool.schema_json)
        if parameter.name or parameter.choices
    )
    texts = [
        (f"{server} {name}", 1.0),
        (f"{tool.search_hint} {tool.description}".strip() or name, 2.0),
        (f"{name}: {inputs}", 1.0),
    ]
    if toolset.description:
        texts.append((f"{server}: {toolset.description}", 0.4))
    return [(text.strip()[:_MAX_CHARACTERS], weight) for text, weight in texts]


def blend(vectors: list[tuple[NDArray[np.float16], float]]) -> NDArray[np.int16]:
    total = np.sum([vector.astype(np.float64) * weight for vector, weight in vectors], axis=0)
    return np.asarray(np.rint(total * (_LENGTH / np.linalg.norm(total))), np.int16)


def cosines(tools: NDArray[np.int16], query: NDArray[np.int16]) -> NDArray[np.float64]:
    return np.asarray(np.einsum("ij,j->i", tools, query) / _LENGTH**2)
