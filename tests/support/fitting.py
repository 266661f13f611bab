"""Runs made up for the fitting tests, and the set-ups in which they would be measured."""

import numpy as np

from hyperlag.calibration.fitting.single_costs import costs_under
from hyperlag.model.measurements.runs import Run, Series
from hyperlag.model.scenario.schema import parse_scenario
from hyperlag.model.simulation.run import run_once

SHARED = ("host_isr", "before_entry", "vm_entry", "guest_handler", "guest_wakeup")
HALTED = ("idle_exit", "host_scheduling", *SHARED)
RUNNING = ("vm_exit", "after_exit", "task_switch", *SHARED)
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.9, 0.99])


def skewed(median, spread=0.3, count=4000, seed=0):
    return median * np.exp(spread * np.random.default_rng(seed).standard_normal(count))


def run_of(samples, quantity="timer_wakeup", name="made-up", conditions=None, **details):
    series = Series.from_samples(samples, quantity=quantity, **details)
    guest = {"hypervisor": "kvm"}
    return Run(name=name, conditions=conditions or {}, provenance=guest, series={"0": series})


def path_mean(profile, names, **conditions):
    costs = costs_under(profile, conditions)
    return sum(costs[name].expectation for name in names)


def path_quantiles(profile, names, **conditions):
    costs = costs_under(profile, conditions)
    return sum(costs[name].scale * costs[name].distribution.quantile(LEVELS) for name in names)


def periodic(profile, jobs, cost_us=20, period_us=1000, busy=False, seed=1):
    """Simulate one task, alone or beside a busy one."""
    text = f"""
        duration = "{jobs * period_us}us"
        seed = {seed}
        vms.guest.tasks.loop = {{ period = "{period_us}us", cost = "{cost_us}us" }}
        {"vms.guest.tasks.load = { busy = true }" if busy else ""}
    """
    return run_once(parse_scenario(text), profile=profile, keep_jobs=True)


def wakeups(profile, jobs, cost_us=20, **options):
    """What cyclictest would report: each response less the task's cost."""
    result = periodic(profile, jobs, cost_us, **options)
    return result.tasks["guest.loop"].jobs.response_ns - 1000 * cost_us
