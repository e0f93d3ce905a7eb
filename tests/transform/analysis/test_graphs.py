from kernelsweep.transform.analysis.graphs import find_reachable, find_strong_components

EDGES = {"a": ["b", "c"], "b": ["d"], "c": ["d"], "d": ["b", "e"], "e": [], "f": ["a"]}


def test_reachable_vertices_are_listed_once_in_breadth_first_order():
    assert find_reachable(["a", "a"], EDGES.get) == ["a", "b", "c", "d", "e"]


def test_only_vertices_on_a_common_cycle_share_a_component():
    roots = find_strong_components(EDGES)
    assert roots["b"] == roots["d"]
    assert len({roots[vertex] for vertex in "abcef"}) == 5
