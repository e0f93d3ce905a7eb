"""Algorithms on directed graphs with hashable vertices."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence


def find_reachable[Vertex](
    roots: Iterable[Vertex], get_successors: Callable[[Vertex], Iterable[Vertex]]
) -> list[Vertex]:
    """Return `roots` and the vertices reachable from them, each once, in breadth-first order."""
    order = list(dict.fromkeys(roots))
    visited = set(order)
    for vertex in order:
        for successor in get_successors(vertex):
            if successor not in visited:
                visited.add(successor)
                order.append(successor)
    return order


def find_strong_components[Vertex](edges: Mapping[Vertex, Sequence[Vertex]]) -> dict[Vertex, Vertex]:
    """Map each vertex to the representative of its strongly connected component (Kosaraju's algorithm)."""
    visited: set[Vertex] = set()

    def visit_postorder(
        vertex: Vertex, graph: Mapping[Vertex, Sequence[Vertex]], order: list[Vertex]
    ) -> list[Vertex]:
        if vertex not in visited:
            visited.add(vertex)
            for successor in graph.get(vertex, ()):
                visit_postorder(successor, graph, order)
            order.append(vertex)
        return order

    order = [member for vertex in edges for member in visit_postorder(vertex, edges, [])]
    reverse_edges = defaultdict(list)
    for vertex, successors in edges.items():
        for successor in successors:
            reverse_edges[successor].append(vertex)
    visited.clear()
    return {member: root for root in reversed(order) for member in visit_postorder(root, reverse_edges, [])}
