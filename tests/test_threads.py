"""Work in threads."""

import threading

from foveal.threads import BATCH, thread_map, unlocked_property


def test_results_keep_their_order_and_stopping_begins_no_more():
    begun = []

    def square(number):
        begun.append(number)
        return number**2

    assert list(thread_map(square, range(BATCH + 5), 3)) == [number**2 for number in range(BATCH + 5)]
    begun.clear()
    results = thread_map(square, range(10 * BATCH), 3)
    assert next(results) == 0
    results.close()
    assert len(begun) <= BATCH


def test_two_instances_compute_a_property_at_once():
    both = threading.Barrier(2, timeout=60)

    class Slow:
        @unlocked_property
        def value(self):
            return both.wait()

    instances = [Slow(), Slow()]
    assert sorted(thread_map(lambda one: one.value, instances, 2)) == [0, 1]
    assert sorted(one.value for one in instances) == [0, 1]
