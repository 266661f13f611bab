"""The suites. Each is a module with `run(context) -> Findings`, and a data file NAME.toml."""

SUITES = {
    "minnowboard": "minnowboard",
    "ultrazed": "ultrazed",
    "sead3": "sead3",
    "kvm-tuning": "kvm_tuning",
    "xen": "xen",
    "imx95": "imx95",
    "fresh": "fresh",
}
"""Each suite's module, in the order of the report."""
