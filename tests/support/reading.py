"""What must hold of any file whatever: it is refused clearly, or all later steps work on it."""

import json
from contextlib import suppress

from hyperlag.calibration.empirical import empirical
from hyperlag.calibration.readers import read_measurements
from hyperlag.cli.terminal.runs import describe
from hyperlag.model.base.errors import InputError
from hyperlag.model.measurements.runs import load_run, save_run
from hyperlag.model.measurements.samples import read_samples


def read_or_refuse(path, unit):
    with suppress(InputError):
        read_samples(path, None, unit)
    try:
        run = read_measurements(path, unit=unit)
    except InputError as error:
        assert path.name in str(error) and ";" in str(error), error
        return
    json.dumps(describe(run), allow_nan=False)
    stored = path.with_suffix(".stored")
    save_run(run, stored)
    assert load_run(stored) == run
    for series in run.series.values():
        with suppress(InputError):
            distribution = empirical(series)
            assert distribution.minimum - 1 <= distribution.expectation <= distribution.maximum + 1
