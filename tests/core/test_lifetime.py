"""Whatever is registered ends in one order: interrupt, join, clean up."""

import threading

from gpuaug.core.system.lifetime import Lifetime


def test_waits_are_interrupted_and_workers_joined_before_the_cleanup():
    events, begun, released = [], threading.Event(), threading.Event()

    def task():
        begun.set()
        events.append("task released" if released.wait(10) else "task timed out")

    with Lifetime() as lifetime:
        lifetime.on_close(lambda: events.append("opened first"))
        lifetime.on_close(lambda: events.append("opened last"))
        workers = lifetime.start_workers(1)
        lifetime.on_interrupt(released.set)
        workers.submit(task)
        workers.submit(lambda: events.append("a task that had not begun"))
        assert begun.wait(10)
    assert events == ["task released", "opened last", "opened first"]


def test_on_its_own_thread_it_leaves_the_cleanup_to_a_later_call():
    events, done, lifetime = [], threading.Event(), Lifetime()
    lifetime.on_close(lambda: events.append("cleanup"))
    lifetime.start_workers(1).submit(lambda: (events.append(lifetime.close()), done.set()))
    assert done.wait(10)
    assert events == [False]
    assert lifetime.close()
    assert events == [False, "cleanup"]


def test_workers_that_a_task_starts_during_the_end_are_joined_too():
    begun, ending, late = threading.Event(), threading.Event(), []

    def task():
        begun.set()
        ending.wait(10)
        late.extend(lifetime.start_workers(2).threads)

    with Lifetime() as lifetime:
        lifetime.on_interrupt(ending.set)
        lifetime.start_workers(1).submit(task)
        assert begun.wait(10)
    assert [thread.is_alive() for thread in late] == [False, False]
