"""KVM on a Kria KV260 beside nine kinds of load, from the pressure that a container met."""

from hyperlag.calibration.fitting.bundled import bundled_run, bundled_run_files, recipe
from hyperlag.calibration.fitting.calibrate import calibrate
from hyperlag.validation.cases import SuiteFindings
from hyperlag.validation.suites import Context
from hyperlag.validation.suites.neighbours import (
    cyclictest,
    findings,
    held_out_case,
    with_curves_of,
)


def run(context: Context) -> SuiteFindings:
    names = [name for name in bundled_run_files() if name.startswith("kv260/docker-")]
    contained = {name.removeprefix("kv260/docker-"): bundled_run(name) for name in names}
    alone = bundled_run("kv260/kvm-none")
    profile = with_curves_of(
        calibrate([alone], recipe("kv260-kvm")).profile,
        calibrate(list(contained.values()), recipe("kv260-container")).profile,
    )
    cases = [
        held_out_case(
            context.criteria.groups["mean"],
            f"kvm, 3 VMs running {load}: mean latency",
            context.simulate(cyclictest([load] * 3), profile).tasks["guest.task"].response_ns.mean,
            profile,
            (bundled_run(f"kv260/kvm-{load}"), nearest, alone),
        )
        for load, nearest in contained.items()
        if load != "none"
    ]
    return findings(context, cases)
