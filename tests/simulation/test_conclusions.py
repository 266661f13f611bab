"""No miss is not yet a yes: what keeps a simulation from "met", and what does not."""

import pytest

from hyperlag import InputError, parse_scenario, simulate
from hyperlag.model.simulation.intervals import over_batches, over_phasings

IDEAL = 'platform.profile = "ideal"\n'
BRIEF = 'duration = "200ms"\n'
XEN = BRIEF + 'platform.profile = "ultrazed-xen"\n'
CREDIT = IDEAL + BRIEF + 'hypervisor.scheduler = "credit2"\nvms.a.cap = 100\n'  # so no bound


def lone(**keys):
    keys = {"period": "1ms", "cost": "100us"} | keys
    values = {key: value if value[0] == "{" else f'"{value}"' for key, value in keys.items()}
    return "".join(f"vms.a.tasks.t.{key} = {value}\n" for key, value in values.items())


STALL = 'platform.stalls.smi = { every = "20s", length = "20ms" }\n'
JITTER = {"jitter": "450us", "cost": "300us", "deadline": "650us"}
RARE = '{ distribution = "table", values = ["0.1ms", "2ms"], probabilities = [0.9999999, 1e-7] }'
CHAIN = lone(period="10ms", releases="b") + 'vms.a.tasks.b.cost = "100us"\n'
CASES = {
    "sound": (IDEAL + BRIEF + lone(), "met", "bounds"),
    "sound on a board": (XEN + lone(), "met", "no deadline was missed"),
    "sound without a bound": (CREDIT + lone(), "met", "not on a bound"),
    "no profile": (BRIEF + lone(), "inconclusive", "no profile"),
    "no deadline": (IDEAL + BRIEF + "vms.a.tasks.t.busy = true", "inconclusive", "nothing has"),
    "nothing completed": (
        IDEAL + 'duration = "10ms"\n' + lone(period="100ms", cost="150ms"),
        "inconclusive",
        "completed no job",
    ),
    "starved": (
        IDEAL + lone(period="30s", cost="1s") + "vms.a.tasks.hog = { busy = true, priority = 9 }",
        "failed",
        "a.t misses",
    ),
    "slow overload": (
        IDEAL + BRIEF + lone(cost="1001us", deadline="20ms"),
        "inconclusive",
        "need 1.001 cores",
    ),
    "slow overload of a budget": (
        IDEAL
        + BRIEF
        + lone(cost="510us", deadline="20ms")
        + 'hypervisor.scheduler = "edf"\nvms.a.budget = "500us"\nvms.a.period = "1ms"',
        "inconclusive",
        "still growing",
    ),
    "unseen stall": (IDEAL + BRIEF + STALL + lone(), "inconclusive", "may last 20 ms"),
    "harmless stall": (IDEAL + BRIEF + STALL + lone(period="100ms"), "met", "bounds"),
    "rare stall": (IDEAL + STALL + lone(period="10ms"), "failed", "a.t missed"),
    "rare long job": (IDEAL + BRIEF + lone(cost=RARE), "inconclusive", "at their highest"),
    "jitter": (IDEAL + BRIEF + lone(**JITTER), "inconclusive", "deadline_from"),
    "jitter, nominal": (IDEAL + BRIEF + lone(**JITTER, deadline_from="nominal"), "failed", "a.t"),
    "jitter, actual": (IDEAL + BRIEF + lone(**JITTER, deadline_from="actual"), "met", "bounds"),
    "assumed": (XEN + lone(deadline="125us"), "inconclusive", "guest_wakeup"),
    "chain, assumed": (
        XEN + CHAIN + 'chains.c = { tasks = ["a.t", "a.b"], deadline = "230us" }',
        "inconclusive",
        "chain c misses with assumed costs",
    ),
    "storm": (
        IDEAL + BRIEF + 'vms.a = {}\ninterrupts.i = { vm = "a", period = "2us", handler = "50us" }',
        "failed",
        "interrupts of i were lost",
    ),
}


@pytest.mark.parametrize(("text", "verdict", "words"), CASES.values(), ids=CASES)
def test_the_verdict_and_its_reason(text, verdict, words):
    result = simulate(parse_scenario(text))
    assert result.verdict == verdict, result.reason
    assert words in result.reason


@pytest.mark.parametrize(("limit", "verdict"), [("", "inconclusive"), (', max = "480us"', "met")])
def test_samples_are_not_a_maximum(tmp_path, limit, verdict):
    (tmp_path / "costs.csv").write_text("cost_us\n" + "\n".join(map(str, range(371, 471))))
    cost = f'{{ distribution = "samples", file = "{tmp_path / "costs.csv"}"{limit} }}'
    scenario = parse_scenario(IDEAL + BRIEF + lone(cost=cost, deadline="490us"))
    assert simulate(scenario).verdict == verdict


def test_a_failure_under_uncertainty_counts(cli, tmp_path):
    (tmp_path / "board.toml").write_text(
        'format = "hyperlag-profile"\nversion = 1\nname = "board"\n[costs.host_isr]\n'
        'basis = "measured"\ncases = [{ time = "10us", mean_interval = ["2us", "50us"] }]'
    )
    path = tmp_path / "rig.toml"
    path.write_text('platform.profile = "board.toml"\n' + BRIEF + lone(deadline="111us"))
    varied = cli("simulate", path, "--check", "--json", "--uncertainty", 10)
    assert cli("simulate", path, "--check").status == 0
    assert (varied.status, varied.json["verdict"]) == (1, "inconclusive")


def test_an_interval_is_withheld_until_the_run_holds_enough_bursts():
    scenario = parse_scenario(IDEAL + STALL + lone(period="5ms"))
    brief = simulate(scenario.with_settings({"duration": "10s"})).tasks["a.t"]
    assert brief.miss_ratio_interval is None and "run for longer" in brief.interval_withheld
    low, high = simulate(scenario).tasks["a.t"].miss_ratio_interval
    assert low < 0.00076 < high < 0.002  # 15.2 ms of releases in every 20 s


def test_clustered_misses_widen_the_interval():
    even, clustered = (over_batches(b, 32_000, False) for b in ([10] * 32, [320] + [0] * 31))
    assert clustered[0] < even[0] < 0.01 < even[1] < clustered[1]
    assert clustered[1] - clustered[0] > 10 * (even[1] - even[0])
    assert over_batches([0] * 32, 3000, False) == (0, pytest.approx(3 / 3000, rel=0.01))


def test_an_interval_leaves_room_for_a_phasing_that_only_the_search_found():
    ratios = [0.001, 0.002] * 32
    assert (
        over_phasings(ratios, 10**6, 0.002)[1] < 0.002 < 0.04 < over_phasings(ratios, 10**6, 1)[1]
    )


def rivals(count, keys):
    task = 'vms.a.tasks.h{0} = {{ cost = "100us", priority = {0}, {1} }}\n'
    return "".join(task.format(n + 2, keys.format(n=n + 1)) for n in range(count))


VICTIM = 'vms.a.tasks.t = { period = "10ms", offset = "4ms", cost = "100us", priority = 1 }\n'
SPORADIC = 'extra_gap = {{ distribution = "exponential", mean = "100ms" }}'
POISSON = 'interrupts.i = { vm = "a", arrival = "poisson", period = "2ms", handler = "40us" }\n'


@pytest.mark.parametrize(
    ("others", "too_tight", "enough"),
    [
        (rivals(4, 'period = "10ms", offset = "0ms", jitter = "5ms"'), "450us", "500us"),
        (rivals(4, 'period = "10ms", offset = "{n}ms", ' + SPORADIC), "450us", "500us"),
        (rivals(3, 'sleep = "9.{n}3ms", offset = "{n}ms"'), "380us", "400us"),
        (POISSON, "260us", "500us"),  # five come within 260 us for one job in 3 million
    ],
)
def test_random_arrivals_can_fall_together(others, too_tight, enough):
    given = parse_scenario(IDEAL + BRIEF + VICTIM + others)
    for deadline, met in ((too_tight, False), (enough, True)):
        result = simulate(given.with_settings({"vms.a.tasks.t.deadline": deadline}))
        assert (result.verdict == "met") == met, result.reason


def test_jitter_that_cannot_reach_a_job_leaves_it_met():
    others = rivals(4, 'period = "10ms", offset = "0ms", jitter = "3ms"')
    given = parse_scenario(IDEAL + BRIEF + VICTIM + others)
    assert simulate(given.with_settings({"vms.a.tasks.t.deadline": "100us"})).verdict == "met"


def test_the_inputs_of_a_join_that_drift_apart_are_never_met():
    text = """
    vms.a.tasks.x = { period = "1ms", cost = "10us" }
    vms.a.tasks.y = { period = "1.00001ms", cost = "10us" }
    vms.a.tasks.vote = { waits_for = ["x", "y"], cost = "10us" }
    chains.c = { tasks = ["a.x", "a.vote"], deadline = "5ms" }
    """
    result = simulate(parse_scenario(IDEAL + BRIEF + text))
    assert result.verdict == "inconclusive"
    assert "a.y, which falls ever further behind a.x" in result.reason


def test_a_single_sample_needs_much_room():
    for sample, verdict in (("400us", "inconclusive"), ("40us", "met")):
        cost = f'{{ distribution = "samples", values = ["{sample}"] }}'
        assert simulate(parse_scenario(IDEAL + BRIEF + lone(cost=cost))).verdict == verdict


def test_a_guests_settings_need_a_scheduler_that_reads_them():
    text = IDEAL + BRIEF + lone() + 'vms.a.scheduler_settings.rt_runtime = "10ms"\n'
    with pytest.raises(InputError, match="no scheduler is named to read rt_runtime"):
        simulate(parse_scenario(text))
    (warning,) = simulate(parse_scenario(text + 'vms.a.scheduler = "fp"')).warnings
    assert "ignores rt_runtime" in warning


def seldom(rare, usual):
    values = f'values = ["{rare}", "{usual}"], probabilities = [1e-6, 0.999999]'
    return f'{{ distribution = "table", {values} }}'


@pytest.mark.parametrize(
    ("writer", "offset", "before_reader", "verdict"),
    [
        ('cost = "10us", jitter = "1ms"', "1009.9us", '"1ns"', "inconclusive"),
        ('cost = "10us", jitter = "1ms"', "1010us", '"1ns"', "met"),
        ('cost = "1ms"', "0us", seldom("100us", "2ms"), "inconclusive"),
        ('cost = "1ms"', "0us", seldom("1ms", "2ms"), "met"),
        (
            f'cost = {seldom("11ms", "1ms")}, overrun = "abort", max_miss_probability = 0.1',
            "1ms",
            '"1ns"',
            "inconclusive",
        ),
    ],
)
def test_a_reader_that_seldom_misses_its_data_is_not_met(writer, offset, before_reader, verdict):
    text = f"""
    platform.cores = 2
    vms.a.tasks.write = {{ period = "10ms", offset = "0us", {writer} }}
    vms.b.tasks.first = {{ period = "10ms", offset = "{offset}", cost = {before_reader} }}
    vms.b.tasks.read = {{ period = "10ms", offset = "{offset}", cost = "10us" }}
    chains.c = {{ tasks = ["a.write", "b.read"], communication = "implicit", max_age = "5ms" }}
    """
    given = parse_scenario(IDEAL + BRIEF + text).with_settings({"vms.b.tasks.first.priority": 2})
    assert simulate(given).requirements[-1].verdict == verdict
