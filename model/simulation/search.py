"""Chooses phasings: at random, for the mean, and by construction and climbing, for the worst.

What a search finds is a simulated maximum. The true worst case lies between that and the bound.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random

from hyperlag.model.base.limits import LONGEST_TIME
from hyperlag.model.scenario.devices import Chain
from hyperlag.model.scenario.system import System
from hyperlag.model.simulation import crowding
from hyperlag.model.simulation.clocks import Clock, awaited_roots, offset_key
from hyperlag.model.simulation.lengths import Lengths
from hyperlag.model.simulation.runs import FinishedRun, Phasing, RunMaker, Subject, badness

_SEEDS = 2**31


def _vm_order(system: System, random: Random) -> tuple[str, ...]:
    """Which of two VMs a tie favours depends on how they were booted, and not on the file."""
    if system.scenario.vm_order or len(system.vms) == 1:
        return ()
    return tuple(random.sample(sorted(system.vms), len(system.vms)))


def drawn_phasings(lengths: Lengths, count: int, length: int) -> list[Phasing]:
    """A Latin hypercube: each offset falls once into each of `count` equal parts of its period."""
    system, seed = lengths.system, lengths.system.scenario.seed
    if not lengths.timing.drawn:
        return [Phasing(length, seed)]
    columns = {}
    for clock in lengths.timing.drawn:
        assert clock.period is not None
        own = Random(f"{seed}/{clock.key}")  # so that adding a clock leaves the others alone
        parts = own.sample(range(count), count)
        columns[clock.key] = [int((part + own.random()) / count * clock.period) for part in parts]
    seeds, orders = Random(f"{seed}/seeds"), Random(f"{seed}/orders")
    return [
        Phasing(
            length,
            seeds.randrange(_SEEDS),
            {key: column[index] for key, column in columns.items()},
            _vm_order(system, orders),
        )
        for index in range(count)
    ]


class PhasingSearch:
    """Worst cases lie where releases meet each other, a section, or the end of a supply."""

    def __init__(
        self,
        maker: RunMaker,
        lengths: Lengths,
        movable: Sequence[Clock],
        known: Iterable[FinishedRun],
    ) -> None:
        self.maker, self.lengths, self.movable = maker, lengths, movable
        self.tried = 0
        self.worst: dict[Subject, FinishedRun] = {}
        self.most_missed: dict[Subject, FinishedRun] = {}
        """Of those that missed at all, the run with the highest ratio."""
        self.failures: list[FinishedRun] = []
        """The first run that failed, if any did."""
        self.aligned: FinishedRun | None = None
        timing, system = lengths.timing, maker.system
        self._random = Random(f"{system.scenario.seed}/search")
        moved = {clock.key for clock in movable}
        self._edges = [(cycle.period, edge) for cycle in timing.cycles for edge in cycle.edges]
        self._edges += [
            (clock.period, clock.offset)
            for clock in timing.clocks
            if clock.period and clock.key not in moved
        ]
        self._edges = sorted(set(self._edges))
        self._random.shuffle(self._edges)
        leads = {1}
        for task in system.tasks.values():
            work = round(sum(cost.expectation for cost in task.work))
            leads |= {work, work - 1, work // 2, *(s.at + 1 for s in task.given.sections)}
        leads |= {vm.budget for vm in system.vms.values() if vm.budget}
        self._leads = sorted(lead for lead in leads if 0 < lead <= timing.longest)
        self._sections = sorted(
            (key, section.at + 1)
            for task in system.tasks.values()
            for section in task.given.sections
            if (key := offset_key(system, task)) in moved
        )
        awaited = awaited_roots(system)
        self._paired = {c.key: c.period for c in movable if c.key in awaited and c.period}
        self._flows = [c for _, c in sorted(system.scenario.chains.items()) if c.shares_data]
        for run in known:
            self._consider(run)

    @property
    def ranked(self) -> list[Subject]:
        """The worst first."""
        worst = self.worst
        return sorted(
            worst, key=lambda each: badness(each, worst[each].summaries[each]), reverse=True
        )

    @property
    def closest(self) -> float:
        """The largest share of its deadline that any response has taken."""
        shares = (
            badness(subject, run.summaries[subject])[1] for subject, run in self.worst.items()
        )
        return max(shares, default=0)

    def explore(self, trials: int, until_failure: bool = False) -> None:
        """The first is the aligned phasing, the first third is constructed, and the rest climb."""
        for trial in range(trials):
            if (until_failure and self.failures) or self.maker.out_of_time:
                return
            if self.aligned is None:
                self.aligned = self.attempt(self._phasing({}))
            elif not self.movable:
                self.attempt(replace(self._phasing({}), seed=self._random.randrange(_SEEDS)))
            elif trial < trials // 3 or trial % 5 == 0 or not self.worst:
                self.attempt(self._phasing(self._constructed()))
            else:
                self.attempt(self._climbed())

    def crowded(self, maker: RunMaker, trials: int) -> Iterator[FinishedRun]:
        """The worst phasings again, with what comes by chance falling on one job after another.

        Ages and reactions are left out, since a source that starts late would lengthen them."""
        timed = tuple(r for r in maker.system.requirements if r.kind not in ("age", "reaction"))
        system, lengths = replace(maker.system, requirements=timed), self.lengths
        wanted = set(map(Subject.of, timed))
        subjects = [each for each in self.ranked if each in wanted]
        periods = {clock.key: clock.period for clock in self.movable}
        random = Random(f"{system.scenario.seed}/crowding")
        latest: dict[Subject, tuple[Phasing, int]] = {}
        for trial in range(trials if subjects and crowding.jitters(system) else 0):
            subject = subjects[trial % len(subjects)]
            if first := subject not in latest:
                phasing = self.worst[subject].phasing
                length = max([0, *phasing.offsets.values()]) + lengths.sufficient
                run = maker.run(replace(phasing, duration=min(phasing.duration, length)))
                latest[subject] = run.phasing, run.summaries[subject].due or 0
            phasing, instant = latest[subject]
            if not first:  # another of its jobs, and perhaps a moment at which it is under way
                step = system.tasks[subject.name].period if subject.kind == "tasks" else None
                step = step if step and random.random() < 0.8 else 1
                instant = instant % step + random.randrange(phasing.duration // step + 1) * step
                longest = max(self.worst[subject].summaries[subject].longest, 1)
                instant += random.choice([0, 0, random.randrange(longest)])
            offsets = {**phasing.offsets, **crowding.aimed_offsets(system, periods, instant)}
            aimed = replace(phasing, offsets=offsets, duration=instant + lengths.trial)
            yield replace(maker, system=replace(system, crowded_at=instant)).run(aimed)
            if maker.out_of_time:
                return

    def attempt(self, phasing: Phasing) -> FinishedRun:
        self.tried += 1
        run = self.maker.run(phasing)
        self._consider(run)
        return run

    def _consider(self, run: FinishedRun) -> None:
        for subject, summary in run.summaries.items():
            rival = self.worst.get(subject)
            if rival is None or summary.severity > rival.summaries[subject].severity:
                self.worst[subject] = run
            if summary.missed:
                rival = self.most_missed.setdefault(subject, run)
                if summary.miss_ratio > rival.summaries[subject].miss_ratio:
                    self.most_missed[subject] = run
        if run.failed and not self.failures:
            self.failures.append(run)

    def _phasing(self, offsets: dict[str, int]) -> Phasing:
        lengths, system = self.lengths, self.maker.system
        # A join pairs jobs by their numbers, so a whole period more would be another system.
        offsets = {
            k: at % self._paired[k] if k in self._paired else at for k, at in offsets.items()
        }
        latest = max([lengths.timing.start, *offsets.values()])
        duration = min(latest + lengths.trial, LONGEST_TIME)
        if not offsets:
            return Phasing(duration, system.scenario.seed)
        seed = self._random.randrange(_SEEDS)
        return Phasing(duration, seed, offsets, _vm_order(system, self._random))

    def _instant(self) -> int:
        """Each edge in turn, late enough for any lead to fit before it; or a time between edges."""
        random, earliest, longest = self._random, self._leads[-1], self.lengths.timing.longest
        if not self._edges:
            return earliest
        anywhere = earliest + random.randrange(longest)
        if random.random() < 0.3:
            return anywhere + random.randrange(longest)
        period, phase = self._edges[self.tried % len(self._edges)]
        return anywhere + (phase - anywhere) % period

    def _near(self, instant: int) -> int:
        random = self._random
        lead = random.choice([0, 0, -1, 1, *random.choices(self._leads, k=2)])
        return max(0, instant - lead)

    def _constructed(self) -> dict[str, int]:
        instant, random = self._instant(), self._random
        if self._flows and self.worst and random.random() < 0.6:
            return self._just_missing(random.choice(self._flows), instant)
        if self._paired and self.tried % 4 < 2:  # the inputs of a join, as far apart as can be
            return {key: random.choice([0, period - 1]) for key, period in self._paired.items()}
        if self.tried % 2:  # all at once, with busy tasks either under way or just starting
            together = self._near(instant)
            busy = random.choice([0, max(0, together - 1)])
            offsets = {clock.key: together if clock.period else busy for clock in self.movable}
            if self._sections and random.random() < 0.7:  # just after a section has begun
                key, lead = random.choice(self._sections)
                offsets[key] = max(0, together - lead)
            return offsets
        early = random.random() / 2  # rivals that are under way, or have spent their budgets
        return {c.key: 0 if random.random() < early else self._near(instant) for c in self.movable}

    def _just_missing(self, chain: Chain, instant: int) -> dict[str, int]:
        """Each task of the chain reads just before a job of the one ahead of it writes."""
        system, random = self.maker.system, self._random
        offsets = {clock.key: self._near(instant) for clock in self.movable}
        write: int | None = None
        ahead: tuple[str, int] | None = None  # the VM of the last writer, and its release
        for task in (system.tasks[name] for name in chain.tasks):
            subject = Subject("tasks", task.name, task.deadline)
            run, key = self.worst[subject], offset_key(system, task)
            outcomes = run.counts.tasks[task.name]
            span = max(run.summaries[subject].longest, 0)
            wait = max(span - max(outcomes.start_to_finish.greatest, 0), 0)
            if chain.communication == "let" and task.deadline:
                span, wait = task.deadline, 0
            elif outcomes.responses.count and random.random() < 0.3:
                span = outcomes.responses.least
            if task.senders or not task.period:
                write = None if write is None else write + span
                continue
            if ahead and ahead[0] == task.vm and random.random() < 0.6:
                write = ahead[1]  # on a shared vCPU, a reader must start before its writer does
            release = instant if write is None else write - 1 - random.choice([wait, wait, 0])
            if key in offsets:
                offsets[key] = release % task.period
            else:
                own = system.lines[task.releaser].given if task.releaser else task.given
                release += (own.offset - release) % task.period
            write, ahead = release + task.period + span, (task.vm, release + task.period)
        return offsets

    def _climbed(self) -> Phasing:
        random, longest = self._random, self.lengths.timing.longest
        ranked = self.ranked
        subject = random.choice([ranked[0], random.choice(ranked)])
        run = self.worst[subject]
        offsets = {c.key: run.phasing.offsets.get(c.key, c.offset) for c in self.movable}
        due = run.summaries[subject].due
        if due is None:
            due = random.choice(list(offsets.values()))
        elif due > max(offsets.values()) + self.lengths.trial - longest:
            offsets, due = self._brought_forward(offsets, due)
        clock, move = random.choice(self.movable), random.random()
        if move < 0.4:  # one more release meets the worst job
            meeting = self._near(due)
            offsets[clock.key] = meeting % clock.period if clock.period and move < 0.25 else meeting
        else:
            size = longest * 10 ** random.uniform(-4, -0.3)
            if subject.deadline and random.random() < 0.4:
                # A response often grows by as much as an offset moves, so try what is lacking.
                size = (abs(subject.deadline - run.summaries[subject].longest) + 1) * (1 + move)
            step = round(random.choice([-1, 1]) * size)
            for each in self.movable if move < 0.65 else [clock]:
                shifted = offsets[each.key] + step
                offsets[each.key] = shifted if shifted >= 0 else shifted % (each.period or 1)
        climbed = self._phasing(offsets)
        return replace(climbed, vm_order=run.phasing.vm_order) if move > 0.1 else climbed

    def _brought_forward(self, offsets: dict[str, int], due: int) -> tuple[dict[str, int], int]:
        """The phases that held around a job late in a long run, for a short run to start from."""
        cycle = max((period for period, _ in self._edges), default=1)
        skipped = max(due - self.lengths.timing.longest, 0) // cycle * cycle
        phases = {
            clock.key: (offsets[clock.key] - skipped) % clock.period if clock.period else 0
            for clock in self.movable
        }
        return phases, due - skipped
