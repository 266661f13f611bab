"""One batch of windows on the real machine. Its seed decides all, so any process can run it.

An ordinary run leaves snapshots where the windows start. From each, several windows then go on
with draws from the proposal.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np
from librt.vecs import vec
from mypy_extensions import i64
from scipy import sparse

from hyperlag.model.base.distributions import Floats
from hyperlag.model.machine.cores import charge
from hyperlag.model.machine.ledger import Waits
from hyperlag.model.machine.outcomes import Focus, LineOutcomes, Worst
from hyperlag.model.machine.recorder import Recorder
from hyperlag.model.machine.snapshot import Snapshot
from hyperlag.model.machine.state import TaskState
from hyperlag.model.machine.timers import NEVER
from hyperlag.model.simulation.counts import spans_of
from hyperlag.model.simulation.rare.densities import BINS, Indices
from hyperlag.model.simulation.rare.proposal import (
    FUTURE_SPANS,
    PAST_SPANS,
    Component,
    Counts,
    DefensiveMixture,
    Likelihoods,
    acted_on,
    first_component,
)
from hyperlag.model.simulation.rare.sources import RandomSource, Tape, find_sources, parts_at
from hyperlag.model.simulation.rare.windows import (
    PARTS,
    PAST_PARTS,
    ZONES,
    WindowPlan,
    arrived,
    subject_in,
)
from hyperlag.model.simulation.results import Span
from hyperlag.model.simulation.streams import packed

WINDOWS_PER_START = 20
ELITE = 0.15
"""The share of the windows, by response, that the proposal learns from until they are misses."""
_COUNTERS = frozenset({Recorder, vec[i64], Waits, Worst, LineOutcomes})
"""The machine only adds to these, so they need not be restored."""
_Places = tuple[Indices, Indices]
"""The window and the part of each row of draws."""
_SPARE_ROWS = 2
_AUDITED, _OTHER_PASTS = 40, 8


@dataclass(frozen=True)
class BatchOrder:
    plan: WindowPlan
    fitted: Sequence[Component]
    seen: tuple[Indices, Floats] | None
    """The foci of the long responses so far, and their shares."""
    defensive_share: float
    starts: int
    seed: tuple[int, ...]
    traced: bool = False


@dataclass(frozen=True)
class Timeline:
    """What the cores did around one miss, up to its deadline."""

    spans: tuple[Span, ...]
    due_ns: int


@dataclass(frozen=True, eq=False)
class SampledBatch:
    sources: Sequence[RandomSource]
    defensive: Sequence[Component]
    counts: Counts
    weights: Floats
    """By window, as are the next three. They are per job, so their mean is a probability."""
    longest: Floats
    """The longest response: -1 if no job arrived, and infinite if one never finished."""
    is_fitted: Indices
    foci: Indices
    responses: Floats
    """By job, as is the next."""
    windows: Indices
    cut_off: Floats = field(default_factory=lambda: np.zeros(0))
    """For each audited miss that began in the window's oldest stretch: its share of the misses."""
    timeline: Timeline | None = None


class _Proposed:
    """The `Chance` of a batch."""

    def __init__(
        self,
        sources: Sequence[RandomSource],
        mixture: Sequence[Component],
        size: int,
        random: np.random.Generator,
    ) -> None:
        self.sources, self.random, self.size = sources, random, size
        self.places = {source.name: index for index, source in enumerate(sources)}
        self.chosen = _pick(np.tile([each.share for each in mixture], (size, 1)), random)
        starts = _pick(np.array([each.starts for each in mixture])[self.chosen], random)
        ends = _pick(np.array([each.ends for each in mixture])[self.chosen], random)
        acting = acted_on(np.eye(len(PAST_SPANS))[starts], np.eye(len(FUTURE_SPANS))[ends]) > 0
        # Row 0 of `logs` is the true law.
        self.rows = acting * (1 + 3 * self.chosen[:, None] + ZONES)
        self.logs = np.concatenate([np.zeros((1, len(sources), BINS)), *(c.logs for c in mixture)])
        self.entries: list[tuple[Floats, Indices, Indices]] = []

    def uniforms(self, source: str, windows: Indices, parts: Indices) -> tuple[Indices, Floats]:
        densities = self.sources[self.places[source]].densities
        assert densities is not None
        logs = self.logs[:, self.places[source]]
        return densities.draw(logs, self.rows[windows, parts], self.random)

    def rates(self, source: str) -> Floats:
        return np.asarray(np.exp(self.logs[self.rows, self.places[source], 0]))

    def count(self, source: str, windows: Indices, parts: Indices, bins: Indices) -> None:
        self._add(source, windows, parts, bins, np.ones(len(parts)))

    def expose(self, source: str, expected: Floats) -> None:
        windows, parts = np.nonzero(expected)
        self._add(source, windows, parts, np.ones_like(parts), expected[windows, parts])

    def _add(
        self, source: str, windows: Indices, parts: Indices, bins: Indices, amounts: Floats
    ) -> None:
        columns = (ZONES[parts] * len(self.sources) + self.places[source]) * BINS + bins
        self.entries.append((amounts, windows * PARTS + parts, columns))

    def counts(self) -> Counts:
        amounts, rows, columns = map(np.concatenate, zip(*self.entries, strict=True))
        shape = self.size * PARTS, 3 * len(self.sources) * BINS
        return sparse.csr_array((amounts, (rows, columns)), shape=shape)


def _pick(chances: Floats, random: np.random.Generator) -> Indices:
    totals = np.cumsum(chances, axis=1)
    return np.asarray((totals < random.random((len(totals), 1)) * totals[:, -1:]).sum(axis=1))


def _places(usual: Indices) -> _Places:
    """From the usual number of rows by start and part. A few more serve the unusual windows."""
    counts = np.repeat(usual, WINDOWS_PER_START, axis=0)
    counts[:, -1] += _SPARE_ROWS
    return np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), PARTS)


class BatchRunner:
    """A machine, its sources of chance, and the starts of one batch."""

    def __init__(self, plan: WindowPlan, random: np.random.Generator) -> None:
        self.plan, self.random, self.build = plan, random, plan.build(int(random.integers(2**31)))
        self.machine, self.subject = self.build.machine, subject_in(self.build, plan.requirement)
        cores = range(len(self.machine.cores))
        every = [stall.every for stall in plan.system.costs.stalls for _ in stall.cores or cores]
        self.clocks, self.free = find_sources(self.machine, every)
        self.rows = [*self.free, *(rows for clock in self.clocks for rows in clock.followers)]
        found = [source for clock in self.clocks for source in clock.sources()]
        found += [source for rows in self.free for source in rows.sources(None)]
        self.sources = sorted(found, key=lambda source: source.name)
        self.focus = Focus(0, 0)
        assert self.subject.outcomes is not None
        self.subject.outcomes.focus = self.focus
        self.starts: list[tuple[int, int, Snapshot]] = []
        """The focus, the next instant that needs attention, and the state."""
        self.tapes: list[Tape] = []
        self.firsts: list[list[int]] = []
        self.nominal_firsts: list[list[int]] = []

    def _run(self, now: int, until: int) -> int:
        self.machine.horizon = until
        return self.machine.run(now, NEVER)

    def _take_starts(self, foci: Sequence[int]) -> Indices:
        """Return what is pending at each: by start and clock, a time from the focus and a count."""
        now, pending = 0, []
        for focus in foci:
            now = self._run(now, focus - self.plan.past)
            self.machine.horizon = NEVER
            self.starts.append((focus, focus - self.plan.past, Snapshot(self.machine, _COUNTERS)))
            pending.append(
                [(due - focus, raised) for due, raised in (c.pending() for c in self.clocks)]
            )
        return np.array(pending, dtype=np.intp).reshape(len(foci), len(self.clocks), 2)

    def _load_ordinary(self) -> None:
        # New gaps would be out of step with the nominal arrivals, and make responses negative.
        for line in self.machine.lines:
            line.nominal = NEVER
        for rows, (values, width) in zip(self.rows, self._ordinary, strict=True):
            first = int(self.random.random() * float(len(values)) / width / 2) * width
            rows.draws.load(values, first, len(values))

    def _usual_rows(self) -> Indices:
        """How many rows each free cost takes in an ordinary window, by start and part."""
        length = 4 * round(self.plan.events + 25)
        tables = [rows.ordinary(length, self.random) for rows in self.rows]
        self._ordinary = [(packed(table), table.shape[1]) for table in tables]
        positions, draws = [], [rows.draws for rows in self.free]
        for focus, now, snapshot in self.starts:
            snapshot.restore()
            self._load_ordinary()
            for edge in self.plan.edges.tolist():
                now = self._run(now, focus + edge)
                positions.append([each.position for each in draws])
        read = np.array(positions, dtype=np.intp).reshape(len(self.starts), PARTS + 1, len(draws))
        widths = [width for _, width in self._ordinary[: len(draws)]]
        return np.asarray(np.maximum(np.diff(read, axis=1), 0) // np.array(widths, dtype=np.intp))

    def _usual_draws(self, usual_rows: Indices) -> Floats:
        """By source and part."""
        widths = np.diff(self.plan.edges)
        usual: dict[str, Floats] = {}
        rows_by_part = dict(zip(self.free, usual_rows.mean(axis=0).T, strict=True))
        for clock in self.clocks:
            law = clock.law
            bursts = widths / (law.gap + (law.extra_gap.expectation if law.extra_gap else 0))
            usual |= {law.source + label: bursts for label in ("", "/gap", "/jitter")}
            rows_by_part |= dict.fromkeys(clock.followers, law.burst * bursts)
        for rows, counts in rows_by_part.items():
            for label, times in zip(rows.law.labels, rows.law.repeats, strict=True):
                usual[f"{rows.law.source}/{label}"] = times * counts
        return np.array([usual[source.name] for source in self.sources])

    def sample(self, order: BatchOrder) -> SampledBatch:
        plan, random = self.plan, self.random
        chosen, start_weights = plan.foci.draw(order.seen, order.starts, random)
        instants = plan.foci.instants(chosen, plan.past, random)
        by_window = np.repeat(np.argsort(instants), WINDOWS_PER_START)
        pending = np.repeat(self._take_starts(sorted(instants.tolist())), WINDOWS_PER_START, axis=0)
        usual_rows, size = self._usual_rows(), len(by_window)
        defences = DefensiveMixture(
            first_component(plan, self.sources), self.sources, self._usual_draws(usual_rows), random
        )
        defensive = defences.components(order.fitted, order.defensive_share)
        kept = 1 - order.defensive_share
        mixture = [replace(c, share=kept * c.share) for c in order.fitted] + defensive
        chance = _Proposed(self.sources, mixture, size, random)

        places = [_places(usual) for usual in np.moveaxis(usual_rows, 2, 0)]
        places += self._draw_arrivals(chance, pending)
        responses, old_draws = self._run_windows(chance, places)
        counts = chance.counts()
        weights = np.exp(-Likelihoods(counts, mixture).mixed)
        weights *= start_weights[by_window] / plan.counted.jobs
        longest = np.array([max(each, default=-1) for each in responses], dtype=float)
        is_fitted = (chance.chosen < len(order.fitted)).astype(np.intp)
        late = weights * (longest > plan.threshold)
        return SampledBatch(
            self.sources,
            defensive,
            counts,
            weights,
            longest,
            is_fitted,
            chosen[by_window],
            np.array([response for each in responses for response in each], dtype=float),
            np.repeat(np.arange(size), [len(each) for each in responses]),
            self._audit(weights, longest, level_of(longest, is_fitted, plan.threshold), old_draws),
            self._timeline(late, counts, order.fitted) if order.traced and late.any() else None,
        )

    def _draw_arrivals(self, chance: _Proposed, pending: Indices) -> list[_Places]:
        """Return the places of the rows that follow the clocks."""
        places, edges = [], self.plan.edges
        for clock, (due, raised) in zip(self.clocks, np.moveaxis(pending, 0, 2), strict=True):
            arrivals = clock.draw(chance, edges, due, raised)
            places += [(arrivals.windows, parts_at(edges, arrivals.nominal))] * len(clock.followers)
            firsts, tape = arrivals.tape(clock.gaps, chance.size)
            self.tapes.append(tape)
            nominal: list[int] = []
            if clock.line is not None and clock.line.nominal_gaps.fixed != NEVER:
                nominal, tape = arrivals.tape(clock.line.nominal_gaps, chance.size, nominal=True)
                self.tapes.append(tape)
            self.firsts.append(firsts)
            self.nominal_firsts.append(nominal)
        return places

    def _run_windows(
        self, chance: _Proposed, places: Sequence[_Places]
    ) -> tuple[list[list[float]], Floats]:
        """Each window's responses, and its longest draw in the oldest stretch."""
        plan, size = self.plan, chance.size
        tapes, widths, old_draws = [], [], np.zeros(size)
        for rows, (windows, parts) in zip(self.rows, places, strict=True):
            table = rows.draw(chance, windows, parts)
            bounds = np.searchsorted(windows, np.arange(size + 1)) * table.shape[1]
            tapes.append(Tape(rows.draws, packed(table), bounds.tolist()))
            widths.append(table.shape[1])
            old = plan.edges[parts] < plan.oldest - plan.past
            np.maximum.at(old_draws, windows[old], table[old].sum(axis=1))
        self.tapes += tapes
        responses, read = [], []
        for window in range(size):
            responses.append(self._finish(window, self._begin(window)))
            read.append([t.draws.position if t.draws.loaded else NEVER for t in tapes])
        for index, ends in enumerate(np.array(read).T):
            self.rows[index].count(chance, places[index][0], ends // widths[index])
        return responses, old_draws

    def _begin(self, window: int) -> int:
        focus, now, snapshot = self.starts[window // WINDOWS_PER_START]
        snapshot.restore()
        for tape in self.tapes:
            tape.draws.load(tape.values, tape.bounds[window], tape.bounds[window + 1])
        for clock, firsts, nominal in zip(
            self.clocks, self.firsts, self.nominal_firsts, strict=True
        ):
            self.machine.agenda.timers.set(clock.timer, focus + firsts[window])
            if nominal and clock.line is not None:
                clock.line.nominal = focus + nominal[window]
        return now

    def _finish(self, window: int, now: int) -> list[float]:
        """The responses of the jobs that count."""
        focus, start = self.focus, self.starts[window // WINDOWS_PER_START][0]
        focus.start, focus.end, focus.responses = start, start + self.plan.counted.width, []
        now = self._run(now, start)
        before = arrived(self.subject)
        now = self._run(now, focus.end)
        jobs = arrived(self.subject) - before
        self.machine.horizon = end = start + self.plan.end
        while now < end and len(focus.responses) < jobs:
            now = self.machine.run(now, 24)
        return [*focus.responses, *[np.inf] * (jobs - len(focus.responses))]

    def _audit(self, weights: Floats, longest: Floats, level: float, old_draws: Floats) -> Floats:
        """Which responses beyond the level need something unusual in the window's oldest stretch?

        A draw there that is many times as long as the stretch stands for as many before the window.
        """
        weights = weights * (longest > level)
        if not weights.any():
            return np.zeros(0)
        stakes = weights * np.maximum(old_draws / self.plan.oldest, 1) / weights.sum()
        picks = self.random.multinomial(_AUDITED, stakes / stakes.sum())
        return np.array(
            [
                picks[window] / _AUDITED * stakes.sum()
                for window in np.flatnonzero(picks).tolist()
                if not self._survives_other_past(window, level)
            ]
        )

    def _survives_other_past(self, window: int, level: float) -> bool:
        _, start, snapshot = self.starts[window // WINDOWS_PER_START]
        joint = start + self.plan.oldest
        self._run(self._begin(window), joint)
        tapes = [(t.draws, t.draws.values, t.draws.position, t.draws.size) for t in self.tapes]
        clocks = [(c, c.timer.when, c.line.nominal if c.line else NEVER) for c in self.clocks]
        for _ in range(_OTHER_PASTS):
            snapshot.restore()
            self._load_ordinary()
            self._run(start, joint)
            for draws, *place in tapes:
                draws.load(*place)  # type: ignore[arg-type]
            for clock, when, nominal in clocks:
                self.machine.agenda.timers.set(clock.timer, when)
                if clock.line is not None:
                    clock.line.nominal = nominal
            if max(self._finish(window, joint), default=-1) > level:
                return True
        return False

    def _timeline(
        self, weights: Floats, counts: Counts, fitted: Sequence[Component]
    ) -> Timeline | None:
        """Of a miss chosen by its probability, so that it is typical. It starts with its cause."""
        window = int(self.random.choice(len(weights), p=weights / weights.sum()))
        focus, now = self.starts[window // WINDOWS_PER_START][0], self._begin(window)
        own = counts[window * PARTS : (window + 1) * PARTS]
        cause = fitted[Likelihoods(own, fitted).shared.argmax()]
        rarity = np.cumsum([0, *(own @ cause.logs.ravel())[PAST_PARTS - 1 :: -1]])
        first = PAST_PARTS - np.argmax(rarity > rarity.max() - 1)
        self.build.keep_trace(focus + int(self.plan.edges[first]), NEVER)
        subject, end, dues = self.subject, focus + self.plan.end, []
        self.focus.start, self.focus.end = focus, focus + self.plan.counted.width
        self.focus.responses = []
        while now < end:
            before, instant, now = arrived(subject), now, self.machine.step(now)
            if self.focus.start <= instant < self.focus.end:
                dues += [instant] * (arrived(subject) - before)
                if isinstance(subject, TaskState) and subject.newest.number >= before:
                    dues[-1] = subject.newest.due
        for core in self.machine.cores:
            charge(core, end)
        in_time = takewhile(lambda response: response <= self.plan.threshold, self.focus.responses)
        late = dues[len(list(in_time)) :]
        if not late:  # it read beyond its tapes, and so went otherwise this time
            return None
        due = late[0]
        end = due + self.plan.threshold
        spans = (
            replace(s, end_ns=min(s.end_ns, end)) for s in spans_of(self.build) if s.start_ns < end
        )
        return Timeline(tuple(spans), due)


def level_of(longest: Floats, is_fitted: Indices, threshold: int) -> float:
    """The response that the elite of the fitted components' windows exceeds."""
    own = longest[(is_fitted > 0) & (longest >= 0)]
    if not len(own):
        return -0.5
    level = float(np.quantile(own, 1 - ELITE, method="lower"))
    if not (longest > level).any():
        level -= 1  # many share the longest response
    return min(level, threshold)


def run_batch(order: BatchOrder) -> SampledBatch:
    return BatchRunner(order.plan, np.random.default_rng(order.seed)).sample(order)
