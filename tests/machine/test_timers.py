from random import Random

from hyperlag.model.machine.timers import NEVER, Flags, Timer, Timers


def test_the_first_timer_is_the_earliest_by_time_then_kind_then_index():
    random = Random(1)
    for count in (1, 2, 3, 9, 70):
        timers, members = Timers(), [Timer(random.randrange(3), index) for index in range(count)]
        for _ in range(300):
            timers.set(random.choice(members), random.choice([*range(count + 2), NEVER + 1]))
            best = min(members, key=lambda timer: (timer.when, timer.kind, timer.index))
            assert timers.first.when == best.when <= NEVER
            if best.when < NEVER:
                assert (timers.first.kind, timers.first.index) == (best.kind, best.index)
                assert timers.is_tied(best) == (sum(t.when == best.when for t in members) > 1)


def test_flags_are_taken_once_each_and_lowest_first():
    random, flags, raised = Random(1), Flags(), set()
    for _ in range(200):
        for index in random.choices(range(200), k=random.randrange(4)):
            flags.raise_(index)
            raised.add(index)
        for index in sorted(raised)[: random.randrange(5)]:
            assert flags.take() == index
            raised.remove(index)
        assert bool(flags.raised) == bool(raised)
