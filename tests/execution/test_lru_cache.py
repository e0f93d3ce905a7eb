from kernelsweep.execution.lru_cache import SizeBoundedLruCache


def test_eviction_spares_the_last_two_generations():
    cache, created_keys = SizeBoundedLruCache(100), []
    for key in "abacdba":
        cache.advance_generation()
        cache.get_or_create(key, 60, lambda key=key: created_keys.append(key))
    assert "".join(created_keys) == "abcdba"
