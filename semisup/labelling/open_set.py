"""Online clustering of the images of unknown identities, around moving-average prototypes."""

import numpy as np

_MOMENTUM = 0.9
_ROWS_PER_BLOCK = 256


def cluster_online(embeddings: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Assigns each image in turn to its nearest prototype, or else creates a prototype from it.

    A prototype has one unit vector per agent, which each assigned image updates by the NRoLL
    paper's equation 3.

    Args:
        embeddings: Unit vectors `[N, agents, D]`.
        threshold: The cosine, averaged over the agents, that an assignment must exceed.

    Returns:
        Each image's prototype index `[N]`, and the prototypes `[K, agents, D]`.
    """
    image_count, agent_count, embedding_size = embeddings.shape
    prototypes, prototype_count = np.empty_like(embeddings), 0
    flat_prototypes = prototypes.reshape(image_count, agent_count * embedding_size)
    assignments = np.zeros(image_count, int)
    for start in range(0, image_count, _ROWS_PER_BLOCK):
        block = embeddings[start : start + _ROWS_PER_BLOCK]
        flat_block = block.reshape(len(block), -1) / agent_count
        # One matrix product serves the block. Only an updated prototype's column is recomputed.
        cosines = np.full((len(block), prototype_count + len(block)), -np.inf, np.float32)
        cosines[:, :prototype_count] = flat_block @ flat_prototypes[:prototype_count].T
        for row, embedding in enumerate(block):
            index = int(cosines[row].argmax())
            if cosines[row, index] > threshold:
                updated = _MOMENTUM * prototypes[index] + (1 - _MOMENTUM) * embedding
                prototypes[index] = updated / np.linalg.norm(updated, axis=-1, keepdims=True)
            else:
                index, prototype_count = prototype_count, prototype_count + 1
                prototypes[index] = embedding
            assignments[start + row] = index
            cosines[row + 1 :, index] = flat_block[row + 1 :] @ flat_prototypes[index]
    return assignments, prototypes[:prototype_count]
