"""A scenario at many points. Replication n has the same seed at every point, and each source of
randomness has a stream of its own, so points differ by their settings and not by their luck."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.base.serialization import plain
from hyperlag.model.base.tabular import Records, Summary, Tabular
from hyperlag.model.base.verdicts import Conclusion, Verdict, worst
from hyperlag.model.base.workers import HERE, Workers
from hyperlag.model.platform.profile import load_profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.studies import metrics
from hyperlag.model.studies.grid import Point
from hyperlag.model.studies.journal import Journal, trial_key
from hyperlag.model.studies.metrics import Figure, FigureKey
from hyperlag.model.studies.trials import Method, Outcome, Trial, run_trials

VERSION = 1
TRIALS = 10 * limits.SWEEP_POINTS


@dataclass(frozen=True)
class PointResult:
    point: Point
    simulations: tuple[Outcome, ...] = ()
    """By replication."""
    analysis: Outcome | None = None
    error: str | None = None

    @property
    def outcomes(self) -> tuple[Outcome, ...]:
        return (*self.simulations, self.analysis) if self.analysis else self.simulations

    @cached_property
    def figures(self) -> dict[FigureKey, Figure]:
        pooled = metrics.summarise(f for outcome in self.outcomes for f in outcome.figures)
        return {figure.key: figure for figure in pooled}

    @property
    def conclusion(self) -> Conclusion:
        """The worst of its replications and methods."""
        unrun = [Conclusion("inconclusive", f"it could not be run: {self.error}")] * bool(
            self.error
        )
        return worst([*unrun, *(outcome.conclusion for outcome in self.outcomes)])

    @property
    def verdict(self) -> Verdict:
        return self.conclusion.verdict

    @property
    def meets_deadlines(self) -> bool:
        return self.verdict == "met"

    @property
    def warnings(self) -> list[str]:
        return [text for outcome in self.outcomes for text in outcome.warnings]

    def to_json(self) -> dict[str, object]:
        """`tasks` and its like are those of the first replication, as `simulate` gives them."""
        return {
            "set": self.point.typed,
            "variant": self.point.variant,
            "error": self.error,
            **plain(self.conclusion),
            "meets_deadlines": self.meets_deadlines,
            **(self.simulations[0].document if self.simulations else {"tasks": {}}),
            "analysis": self.analysis and self.analysis.document,
            "summary": plain(list(self.figures.values())),
        }


@dataclass(frozen=True, repr=False)
class Sweep(Tabular):
    scenario: Scenario
    results: tuple[PointResult, ...]
    replications: int
    resumed: int
    """Trials that the journal already held."""

    @property
    def conclusion(self) -> Conclusion:
        """That of its worst point."""
        found = worst(result.conclusion for result in self.results)
        if len(self.results) == 1:
            return found
        point = next(result.point for result in self.results if result.conclusion == found)
        met = sum(result.meets_deadlines for result in self.results)
        tally = f"{met:,} of {len(self.results):,} points are met"
        return Conclusion(found.verdict, f"{tally}; at {point}, {found.reason}")

    @property
    def verdict(self) -> Verdict:
        return self.conclusion.verdict

    @property
    def reason(self) -> str:
        return self.conclusion.reason

    @property
    def method_note(self) -> str:
        if not any(result.simulations for result in self.results):
            return 'Analytical bounds; "none" means that there is no finite one.'
        runs = f"Means of {self.replications} simulations" if self.replications > 1 else "Simulated"
        bounds = " Only a bound is analytical." if any(r.analysis for r in self.results) else ""
        return (
            f"{runs} at each point, with 95% intervals where there is evidence for one. A verdict "
            f"answers for the worst phasing found; a max is no bound.{bounds}"
        )

    @property
    def warnings(self) -> list[str]:
        """Each once, and with its point if it holds at only one of several."""
        points: dict[str, list[Point]] = {}
        for result in self.results:
            for text in dict.fromkeys(result.warnings):
                points.setdefault(text, []).append(result.point)
        return [
            f"at {own[0]}: {text}" if len(own) == 1 < len(self.results) else text
            for text, own in points.items()
        ]

    def coordinates(self, result: PointResult) -> dict[str, str]:
        variant = result.point.variant
        return ({} if variant is None else {"variant": variant}) | result.point.typed

    def headline(self, wanted: Sequence[str] = ()) -> list[FigureKey]:
        """The keys of the figures to show: those of the `wanted` metrics, else the usual ones."""
        keys = list(dict.fromkeys(key for result in self.results for key in result.figures))
        if wanted:
            return [key for key in keys if key[2] in wanted or f"{key[1]}:{key[2]}" in wanted]
        timed = {"task", "chain"} if any(key[0] == "task" for key in keys) else {"interrupt"}
        busy = {n for n, vm in self.scenario.vms.items() if any(t.busy for t in vm.tasks.values())}
        usual = [
            (kind, name, metric)
            for kind, name, metric in keys
            if (kind in timed and metric in ("miss_ratio", "p99", "max", "bound"))
            or metric in ("frame_rate", "watts")
            or (kind == "vm" and name in busy)
        ]
        return usual or keys

    def to_json(self) -> dict[str, object]:
        return {
            "format": "hyperlag-sweep",
            "version": VERSION,
            **plain(self.conclusion),
            "replications": self.replications,
            "points": [result.to_json() for result in self.results],
        }

    def tidy(self) -> tuple[list[str], Iterator[list[object]]]:
        """Column names, and a row for each point and figure."""
        columns = ["point", *self.coordinates(self.results[0]), "kind", "name", "metric"]
        columns += ["value", "low", "high", "unit", "label", "error", "verdict", "reason"]

        def rows() -> Iterator[list[object]]:
            for number, result in enumerate(self.results, 1):
                start = [number, *self.coordinates(result).values()]
                end = [result.verdict, result.conclusion.reason]
                if result.error:
                    yield [*start, *[None] * 8, result.error, *end]
                for f in result.figures.values():
                    unit = metrics.UNITS[f.metric]
                    yield [*start, *f.key, f.value, f.low, f.high, unit, f.label, None, *end]

        return columns, rows()

    def _tables(self) -> dict[str, Records]:
        columns, rows = self.tidy()
        points = (self.coordinates(r) | plain(r.conclusion) for r in self.results)
        return {"figures": (dict(zip(columns, row, strict=True)) for row in rows), "points": points}

    def _summary(self) -> Summary:
        keys = self.headline()[:3]
        rows = [
            {
                **self.coordinates(result),
                **{f"{key[1]} {key[2]}": result.figures.get(key) for key in keys},
                "verdict": result.verdict,
            }
            for result in self.results
        ]
        return Summary(f"{self.verdict}; {self.reason}", rows, self.warnings)


def read_inputs(scenario: Scenario, points: Sequence[Point]) -> None:
    """Open every file that the points name, so that the guard on outputs knows of them."""
    seen: set[tuple[str | None, str, str]] = set()
    for point in points:
        changes = {(point.variant, *change) for change in [("", ""), *point.typed.items()]}
        if not changes <= seen:
            with suppress(InputError):  # the sweep reports it
                load_profile(scenario.with_settings(point.settings).platform.profile)
                seen |= changes


def sweep(
    scenario: Scenario,
    points: Sequence[Point],
    *,
    replications: int = 1,
    methods: Sequence[Method] = ("simulation",),
    workers: Workers = HERE,
    journal: Journal | None = None,
    progress: Callable[[float], None] | None = None,
) -> Sweep:
    """A point that fails keeps its error. If every point fails, that is the caller's error."""
    if len(points) * replications > TRIALS:
        raise InputError(f"--replications: over {TRIALS} runs in all; use fewer, or fewer points")
    runs = [(m, n) for m in methods for n in range(replications if m == "simulation" else 1)]
    outcomes: dict[int, Outcome] = {}
    keys: dict[int, str] = {}
    resumed, open_profile = 0, cache(load_profile)

    def unfinished() -> Iterator[tuple[int, Trial]]:
        nonlocal resumed
        for index, point in enumerate(points):
            numbers = range(index * len(runs), (index + 1) * len(runs))
            try:
                varied = scenario.with_settings(point.settings)
                profile = open_profile(varied.platform.profile)
            except InputError as error:
                outcomes.update(dict.fromkeys(numbers, Outcome(error=str(error))))
                continue
            for number, (method, replication) in zip(numbers, runs, strict=True):
                trial = Trial(varied, profile, method).replication(replication)
                if journal is not None:
                    keys[number] = trial_key(trial)
                    if keys[number] in journal.outcomes:
                        outcomes[number] = journal.outcomes[keys.pop(number)]
                        resumed += 1
                        continue
                yield number, trial

    for number, outcome in run_trials(unfinished(), workers):
        outcomes[number] = outcome
        if journal is not None and outcome.error is None:
            journal.record(keys.pop(number), outcome)
        if progress:
            progress(len(outcomes) / (len(runs) * len(points)))
    results = tuple(
        _gathered(point, [(m, outcomes[n]) for n, (m, _) in enumerate(runs, index * len(runs))])
        for index, point in enumerate(points)
    )
    if all(result.error for result in results):
        raise InputError(str(results[0].error))
    return Sweep(scenario, results, replications, resumed)


def _gathered(point: Point, outcomes: Sequence[tuple[Method, Outcome]]) -> PointResult:
    finished = [(method, outcome) for method, outcome in outcomes if outcome.error is None]
    return PointResult(
        point,
        simulations=tuple(outcome for method, outcome in finished if method == "simulation"),
        analysis=next((outcome for method, outcome in finished if method == "analysis"), None),
        error=next((outcome.error for _, outcome in outcomes if outcome.error), None),
    )
