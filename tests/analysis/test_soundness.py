"""A sample of the campaign in benchmarks/soundness.py."""

from copy import deepcopy
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.random_scenarios import HOSTS, compare, compare_misses, random_scenario

from hyperlag import Scenario, analyze
from hyperlag.model.simulation.run import run_once


@pytest.mark.parametrize("host", HOSTS)
def test_no_simulated_time_exceeds_its_bound(host):
    bounded = []

    @settings(max_examples=15)
    @given(st.integers(0, 10**6))
    def check(seed):
        rows, broken = compare(random_scenario(seed, host))
        assert not broken
        bounded.extend(row for row in rows if row[2] is not None)

    check()
    assert len(bounded) >= 10


def test_no_miss_ratio_is_significantly_above_its_bound():
    telling = []

    @settings(max_examples=16)
    @given(st.integers(0, 10**6), st.sampled_from(HOSTS))
    def check(seed, host):
        rows, broken = compare_misses(random_scenario(seed, host, rare_overruns=True))
        assert not broken
        telling.extend(row for row in rows if row[1] < 1 and row[2])

    check()
    assert len(telling) >= 3


def tasks_of(document):
    return [task for vm in document["vms"].values() for task in vm["tasks"].values()]


def open_ended(seed, host):
    """A document with a named profile, and every reading of jitter."""
    document, random = random_scenario(seed, host).to_document(), Random(seed)
    document["platform"]["profile"] = random.choice(["ideal", "ideal", "ultrazed-xen"])
    if host not in ("null", "fp", "edf"):  # a profile of Xen does not fit every scheduler
        document["platform"]["profile"] = "ideal"
    for task in tasks_of(document):
        if "busy" not in task:
            task["deadline_from"] = random.choice([None, "nominal", "actual"])
    for chain in document["chains"].values():
        chain["deadline"] = random.choice(["5ms", "30ms"])
    return document, random


def verdicts(document):
    found = analyze(Scenario.from_document(document), estimates=False)
    return found.verdict, {
        name: each.verdict for name, each in (found.tasks | found.chains).items()
    }


@pytest.mark.parametrize("host", [*HOSTS, "credit", "credit2"])
def test_what_is_met_misses_at_no_phasing_however_jitter_counts(host):
    met = 0
    for seed in range(2 if host.startswith("credit") else 30):
        if met >= 10:
            break
        document, random = open_ended(seed, host)
        names = [name for name, verdict in verdicts(document)[1].items() if verdict == "met"]
        met += len(names)
        for reading in ("nominal", "actual", "nominal") if names else ():
            trial = deepcopy(document) | {"duration": "80ms"}
            for source in (
                *tasks_of(trial),
                *trial["interrupts"].values(),
                *trial["cameras"].values(),
            ):
                if "offset" in source:
                    source["offset"] = f"{random.randrange(40) * 250}us"
                if source.get("deadline_from", "") is None:
                    source["deadline_from"] = reading
            result = run_once(Scenario.from_document(trial))
            assert not [name for name in names if (result.tasks | result.chains)[name].missed], seed
    assert met >= 10 or host.startswith("credit")


@pytest.mark.parametrize("host", [*HOSTS, "credit", "credit2"])
def test_the_order_of_entries_changes_no_verdict(host):
    def backwards(value):
        if not isinstance(value, dict):
            return value
        return {key: backwards(value[key]) for key in reversed(value)}

    for seed in range(4):
        document, _ = open_ended(seed, host)
        assert verdicts(backwards(document)) == verdicts(document), seed
