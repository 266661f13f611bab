import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.measuring import eventually, processes_mentioning

from hyperlag.calibration.harness.shell import Shell, Unsupported, script
from hyperlag.model.base.errors import TargetError

AWKWARD = ["two words", "it's", '"quoted"', "$HOME", "`id`", "a;b", "a\nb", "*", "", "\\", "µ"]


@pytest.fixture(params=["sh", "remote", "busybox"])
def shell(request, tmp_path):
    """`sh -c` takes its command as one string, as sshd does."""
    prefixes = {"sh": [], "remote": ["sh", "-c", 'echo a login banner; eval "$0"']}
    if request.param == "busybox":
        if not (busybox := shutil.which("busybox")):
            pytest.skip("needs BusyBox")
        subprocess.run([busybox, "--install", "-s", tmp_path], check=True)
        prefixes["busybox"] = ["env", f"PATH={tmp_path}", "sh", "-c"]
    with closing(Shell("test", prefixes[request.param])) as opened:
        yield opened


def test_words_arrive_as_they_are(shell):
    assert shell.run(["printf", "%s|", *AWKWARD]).text == "|".join(AWKWARD) + "|"


def test_files_go_there_and_back_and_are_removed(shell):
    path = shell.put("a file", bytes(range(256)))
    assert shell.get(path) == bytes(range(256))
    shell.close()
    assert not Path(path).parent.exists()


def test_a_failure_quotes_the_command(shell):
    with pytest.raises(TargetError, match="no room"):
        shell.run(script("echo no room >&2; exit 4"))


def test_leaving_a_block_ends_grandchildren(shell, tmp_path):
    marker = tmp_path / "grandchild"
    marker.touch()
    with shell.start(script('tail -f "$1" & echo up; wait', str(marker)), 60) as process:
        assert process.await_output("up")
        assert processes_mentioning(marker)
    assert eventually(lambda: not processes_mentioning(marker))


def test_a_change_is_undone_after_an_error(shell, tmp_path):
    change = str(tmp_path / "change")
    with pytest.raises(KeyboardInterrupt), shell.hold(["touch", change], ["rm", change], 60):
        assert Path(change).exists()
        raise KeyboardInterrupt
    assert not Path(change).exists()


def test_a_half_made_change_is_undone(tmp_path):
    change = str(tmp_path / "change")
    half = script('touch "$1"; echo refused >&2; false', change)
    with pytest.raises(Unsupported, match="refused"), Shell().hold(half, ["rm", change], 60):
        pass
    assert not Path(change).exists()


def test_a_failed_undo_is_reported_with_the_command():
    held = Shell().hold(["true"], ["false"], 60)
    with pytest.raises(TargetError, match="by hand with: false"), held:
        pass


def test_a_command_that_overstays_is_stopped():
    with pytest.raises(TargetError, match="did not end within 1 s"):
        Shell().run(["sleep", "600"], seconds=1)


def test_the_target_undoes_a_change_by_itself_on_a_silent_link(tmp_path):
    change = tmp_path / "change"
    with pytest.raises(TargetError), Shell().hold(["touch", str(change)], ["rm", str(change)], 1):
        assert eventually(lambda: not change.exists())
        assert eventually(lambda: not processes_mentioning(change))


def test_a_change_is_undone_when_the_harness_is_killed(tmp_path):
    change = tmp_path / "change"
    program = (
        "import sys, time; from hyperlag.calibration.harness.shell import Shell\n"
        "with Shell().hold(['touch', sys.argv[1]], ['rm', sys.argv[1]], 600): time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", program, change]) as harness:
        made = eventually(change.exists)
        harness.kill()
    assert made
    assert eventually(lambda: not change.exists())
