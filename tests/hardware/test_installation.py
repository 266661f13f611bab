"""A wheel built from the sdist, installed and used outside the checkout."""

import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.hardware
ROOT = Path(__file__).parents[2]


def test_demo_and_check_run_from_a_wheel(tmp_path):
    def run(*words):
        return subprocess.check_output(words, cwd=tmp_path, text=True)

    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    venv.create(tmp_path / "env", with_pip=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    run("env/bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", wheel)
    run("env/bin/hyperlag", "demo", "-o", "out")
    assert "UltraZed" in (tmp_path / "out/report.html").read_text()
    assert "Verdict: met" in run("env/bin/hyperlag", "check", "zcu104-drive", "--time", "2")
    compiled = run("env/bin/python", "-c", "import hyperlag.model.machine as m; print(m.COMPILED)")
    assert compiled.strip() == "True"
