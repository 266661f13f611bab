import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from hyperlag.cli.main import main
from hyperlag.model.schedulers.table import SCHEDULERS, added_schedulers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public():
    """Other people's files, which may not be copied into the project."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "public"
    if not folder.is_dir():
        pytest.skip("needs third-party files in ../shared/public, which cannot be redistributed")
    return folder


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    for scheduler in added_schedulers():
        del SCHEDULERS[scheduler.name]
    sys.modules.pop("round_robin", None)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run
