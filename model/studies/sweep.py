"""A scenario at many points. Replication n has the same seed at every point, and each source of
randomness has a stream of its own, so points differ by their settings and not by their luck."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache, cached_property
from typing import Any

from hyperlag.model.base import limits
from hyperlag.model.base.errors import InputError
from hyperlag.model.platform.profile import Profile, load_profile
from hyperlag.model.scenario.schema import Scenario
from hyperlag.model.studies import metrics
from hyperlag.model.studies.grid import Point
from hyperlag.model.studies.journal import Journal, trial_key
from hyperlag.model.studies.metrics import Figure
from hyperlag.model.studies.trials import Method, Outcome, Runner, Trial, run_here

VERSION = 1
TRIALS = 10 * limits.SWEEP_POINTS


@dataclass
class PointResult:
    point: Point
    simulations: dict[int, Outcome] = field(default_factory=dict)
    """By replication."""
    analysis: Outcome | None = None
    error: str | None = None

    @cached_property
    def figures(self) -> dict[tuple[str, str, str], Figure]:
        simulated = metrics.summarise([self.simulations[n] for n in sorted(self.simulations)])
        bounds = metrics.bounds(self.analysis) if self.analysis else ()
        return {figure.key: figure for figure in (*simulated, *bounds)}

    @property
    def missed_any(self) -> bool:
        return any(figure.value for figure in self.figures.values() if figure.metric == "missed")

    @property
    def meets_deadlines(self) -> bool:
        """No simulated miss, and, where it was analysed, a bound within every deadline."""
        verdicts = [f.value for f in self.figures.values() if f.metric == "schedulable"]
        return self.error is None and not self.missed_any and all(verdicts)

    @property
    def warnings(self) -> list[str]:
        outcomes = [self.simulations.get(0), self.analysis]
        return [text for outcome in outcomes if outcome for text in outcome["warnings"]]

    def to_json(self) -> dict[str, Any]:
        """`tasks` and its like are those of the first replication, as `simulate` gives them."""
        return {
            "set": self.point.typed,
            "variant": self.point.variant,
            "error": self.error,
            "meets_deadlines": self.meets_deadlines,
            **self.simulations.get(0, {"tasks": {}}),
            "analysis": self.analysis,
            "summary": [asdict(figure) for figure in self.figures.values()],
        }


@dataclass(frozen=True)
class Sweep:
    scenario: Scenario
    results: list[PointResult]
    replications: int
    resumed: int
    """Trials that the journal already held."""

    @property
    def method_note(self) -> str:
        if not any(result.simulations for result in self.results):
            return 'Analytical bounds; "none" means that there is no finite one.'
        runs = f"Means of {self.replications} runs" if self.replications > 1 else "One run"
        bounds = " Only a bound is analytical." if any(r.analysis for r in self.results) else ""
        return f"{runs} at each point, simulated, with 95% intervals; a max is no bound.{bounds}"

    @property
    def warnings(self) -> list[str]:
        """Each once, and with its point if it holds at only one of several."""
        points: dict[str, list[Point]] = {}
        for result in self.results:
            for text in dict.fromkeys(result.warnings):
                points.setdefault(text, []).append(result.point)
        several = len(self.results) > 1
        return [
            f"at {own[0]}: {text}" if several and len(own) == 1 else text
            for text, own in points.items()
        ]

    def coordinates(self, result: PointResult) -> dict[str, str]:
        variant = result.point.variant
        return ({} if variant is None else {"variant": variant}) | result.point.typed

    def headline(self, wanted: Sequence[str] = ()) -> list[tuple[str, str, str]]:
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

    def to_json(self) -> dict[str, Any]:
        return {
            "format": "hyperlag-sweep",
            "version": VERSION,
            "replications": self.replications,
            "points": [result.to_json() for result in self.results],
        }

    def tidy(self) -> tuple[list[str], Iterator[list[object]]]:
        """Column names, and a row for each point and figure."""
        columns = ["point", *self.coordinates(self.results[0]), "kind", "name", "metric"]
        columns += ["value", "low", "high", "unit", "label", "error"]

        def rows() -> Iterator[list[object]]:
            for number, result in enumerate(self.results, 1):
                start = [number, *self.coordinates(result).values()]
                if result.error:
                    yield [*start, *[None] * 8, result.error]
                for f in result.figures.values():
                    unit = metrics.UNITS[f.metric]
                    yield [*start, *f.key, f.value, f.low, f.high, unit, f.label, None]

        return columns, rows()


class _Progress:
    """Hands out the trials that are still to do, and files their outcomes."""

    def __init__(self, scenario: Scenario, results: list[PointResult], journal: Journal | None):
        self.scenario, self.results, self.journal = scenario, results, journal
        self.settled = self.resumed = 0
        self._keys: dict[int, str] = {}
        self._profile: Callable[[str], Profile] = cache(load_profile)

    def trials(self, plan: Sequence[tuple[Method, int]]) -> Iterator[tuple[int, Trial]]:
        for index, result in enumerate(self.results):
            try:
                scenario = self.scenario.with_settings(result.point.settings)
                profile = self._profile(scenario.platform.profile)
            except InputError as error:
                result.error = str(error)
                self.settled += len(plan)
                continue
            for number, (method, replication) in enumerate(plan, index * len(plan)):
                trial = Trial(scenario, profile, method).replication(replication)
                if self.journal is not None:
                    key = trial_key(trial)
                    if key in self.journal.outcomes:
                        self.resumed += 1
                        self.file(number, plan, self.journal.outcomes[key])
                        continue
                    self._keys[number] = key
                yield number, trial

    def file(self, number: int, plan: Sequence[tuple[Method, int]], outcome: Outcome) -> None:
        result = self.results[number // len(plan)]
        method, replication = plan[number % len(plan)]
        key = self._keys.pop(number, None)
        self.settled += 1
        if "error" in outcome:
            result.error = outcome["error"]
            return
        if self.journal is not None and key is not None:
            self.journal.record(key, outcome)
        if method == "analysis":
            result.analysis = outcome
        else:
            result.simulations[replication] = outcome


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
    runner: Runner = run_here,
    journal: Journal | None = None,
    progress: Callable[[float], None] | None = None,
) -> Sweep:
    """A point that fails keeps its error. If every point fails, that is the caller's error."""
    if len(points) * replications > TRIALS:
        raise InputError(f"--replications: over {TRIALS} runs in all; use fewer, or fewer points")
    plan = [(m, n) for m in methods for n in range(replications if m == "simulation" else 1)]
    results = [PointResult(point) for point in points]
    state = _Progress(scenario, results, journal)
    for number, outcome in runner(state.trials(plan)):
        state.file(number, plan, outcome)
        if progress:
            progress(state.settled / (len(plan) * len(points)))
    if all(result.error for result in results):
        raise InputError(str(results[0].error))
    return Sweep(scenario, results, replications, state.resumed)
