"""Consensus-driven propagation (Zhan et al., 2018): clustering by a committee's k-NN graphs."""

import warnings

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import kneighbors_graph
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

# Each propagation iteration moves the edge threshold this fraction of the way to 1.
_THRESHOLD_STEP = 0.05
_MAX_ITERATIONS = 100
_EDGES_PER_CHUNK = 8192


def build_candidate_edges(
    embeddings: np.ndarray, neighbour_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Builds the first agent's k-NN graph of `embeddings` `[N, agents, D]`.

    Returns:
        The edges `[E, 2]`, and the mediator's input features `[E, 3 × agents − 1]`: for each agent
        but the first, whether its graph has the edge; for each agent, the cosine; and for each
        agent, the number of common neighbours.
    """
    neighbour_count = min(neighbour_count, len(embeddings) - 1)
    graphs = [
        sparse.csr_array(kneighbors_graph(agent_embeddings, neighbour_count))
        for agent_embeddings in embeddings.swapaxes(0, 1)
    ]
    edges = np.stack(sparse.triu(graphs[0] + graphs[0].T, 1).nonzero(), 1)

    def compute_features(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        has_edge = [graph[first, second] + graph[second, first] > 0 for graph in graphs[1:]]
        cosines = np.vecdot(embeddings[first], embeddings[second])
        common_neighbour_counts = [(graph[first] * graph[second]).sum(1) for graph in graphs]
        return np.column_stack([*has_edge, cosines, *common_neighbour_counts])

    chunks = np.split(edges, range(_EDGES_PER_CHUNK, len(edges), _EDGES_PER_CHUNK))
    return edges, np.concatenate([compute_features(*chunk.T) for chunk in chunks])


def predict_edge_probabilities(
    labelled_features: np.ndarray, is_genuine: np.ndarray, pool_features: np.ndarray
) -> np.ndarray:
    """Trains the mediator on the labelled edges, and returns P(same identity) per pool edge."""
    if is_genuine.all() or not is_genuine.any():
        return np.full(len(pool_features), is_genuine.mean())
    hidden_sizes = (3 * labelled_features.shape[1],) * 2
    mediator = make_pipeline(
        StandardScaler(), MLPClassifier(hidden_sizes, max_iter=50, random_state=0)
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mediator.fit(labelled_features, is_genuine).predict_proba(pool_features)[:, 1]


def propagate_clusters(
    edges: np.ndarray, scores: np.ndarray, node_count: int, max_cluster_size: int
) -> np.ndarray:
    """Finds the connected components, and splits any that is too large at its weakest edges.

    Args:
        edges: Node indices `[E, 2]`.
        scores: The edges' probabilities `[E]`.

    Returns:
        Consecutive cluster indices `[node_count]`; -1 for a node that is left with no edge.
    """
    clusters, threshold = np.full(node_count, -1), scores.min(initial=1)
    for iteration in range(_MAX_ITERATIONS):
        graph = sparse.coo_array((np.ones(len(edges)), tuple(edges.T)), (node_count, node_count))
        components = connected_components(graph, directed=False)[1]
        sizes = np.bincount(components)[components]
        is_final = (sizes > 1) & (sizes <= max_cluster_size)
        clusters[is_final] = iteration * node_count + components[is_final]
        threshold += _THRESHOLD_STEP * (1 - threshold)
        edge_mask = ~is_final[edges[:, 0]] & (scores >= threshold)
        if not edge_mask.any():
            break
        edges, scores = edges[edge_mask], scores[edge_mask]
    clusters[clusters >= 0] = np.unique(clusters[clusters >= 0], return_inverse=True)[1]
    return clusters


def cluster_pool(
    labelled_embeddings: np.ndarray,
    labels: np.ndarray,
    pool_embeddings: np.ndarray,
    *,
    neighbour_count: int,
    threshold: float,
    max_cluster_size: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Clusters the pool, with a mediator that is trained on the labelled examples.

    Args:
        labelled_embeddings: `[L, agents, D]`.
        labels: Class indices `[L]`.
        pool_embeddings: `[N, agents, D]`.
        neighbour_count: The k of the k-NN graphs.
        threshold: The probability that an edge must exceed.
        max_cluster_size: Larger components are split.

    Returns:
        Each pool example's highest edge probability `[N]`, and its cluster index `[N]` or -1.
    """
    pool_size = len(pool_embeddings)
    scores = np.zeros(pool_size)
    if pool_size < 2:
        return scores, np.full(pool_size, -1)
    labelled_edges, labelled_features = build_candidate_edges(labelled_embeddings, neighbour_count)
    edges, features = build_candidate_edges(pool_embeddings, neighbour_count)
    is_genuine = labels[labelled_edges[:, 0]] == labels[labelled_edges[:, 1]]
    probabilities = predict_edge_probabilities(labelled_features, is_genuine, features)
    np.maximum.at(scores, edges, probabilities[:, None])
    mask = probabilities > threshold
    return scores, propagate_clusters(edges[mask], probabilities[mask], pool_size, max_cluster_size)
