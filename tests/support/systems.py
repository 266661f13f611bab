"""Small hand-worked systems. Times in the tests are microseconds."""

from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import simulate

US = 1000
MS = 1_000_000

# Powers of two, so that a sum shows which costs it holds.
PATH_US = {
    "idle_exit": 1,
    "vm_exit": 2,
    "after_exit": 4,
    "host_isr": 8,
    "host_scheduling": 16,
    "before_entry": 32,
    "vm_entry": 64,
}
WITH_PATH = {f"platform.costs.{name}": f"{us}us" for name, us in PATH_US.items()}
RUNNING_US = 2 + 4 + 8 + 32 + 64
HALTED_US = 1 + 8 + 16 + 32 + 64


def run(text, *changes, **options):
    scenario = parse_scenario(text).with_settings({"phasing": "aligned"})
    for settings in changes:
        scenario = scenario.with_settings(settings)
    return simulate(scenario, keep_jobs=True, trace=(0, scenario.duration), **options)


def responses(result, task):
    return (result.tasks[task].jobs.response_ns / US).tolist()


def latencies(result, line):
    return (result.interrupts[line].latencies_ns / US).tolist()


def stretches(result, vcpu, unit=MS):
    """When the vCPU held a core, as (start, end)."""
    joined = []
    for span in sorted(result.trace, key=lambda span: span.start_ns):
        if span.vcpu == vcpu:
            start = joined.pop()[0] if joined and joined[-1][1] == span.start_ns else span.start_ns
            joined.append((start, span.end_ns))
    return [(start / unit, end / unit) for start, end in joined]


def breakdown(result, task):
    parts = result.tasks[task].worst_job.breakdown_ns
    return {cause: ns / US for cause, ns in parts.items() if ns}
