import cv2
import numpy as np
import pytest
from support.measuring import write_plan

from hyperlag.calibration.harness.camera import THESIS_RESOLUTIONS, frame_size
from hyperlag.calibration.probes import tracker
from hyperlag.model.measurements.runs import load_run

CAMERA = '[measurements.a]\nprobe = "camera"\nframes = 12\ndiscard = 1\n'


@pytest.mark.parametrize("resolution", THESIS_RESOLUTIONS)
def test_it_finds_the_blob_and_not_the_decoys(resolution):
    size = frame_size(resolution)
    clip = tracker.Clip(tracker.generated_frames(*size)[:3])
    for index in range(3):
        clip.grab()
        left, top, width, height = tracker.find_blob(clip.retrieve()[1])
        centre = (left + width / 2, top + height / 2)
        assert centre == pytest.approx(tracker.blob_centre(index, *size), abs=2)
        assert height == pytest.approx(size[1] / 5, abs=4)


def test_it_finds_nothing_without_red():
    assert tracker.find_blob(np.full((120, 160, 3), (200, 60, 20), np.uint8)) is None


class Webcam:
    """OpenCV's V4L2 capture, for a camera that has only 320x240."""

    def __init__(self, path, backend):
        assert (path, backend) == ("/dev/video7", cv2.CAP_V4L2)

    def isOpened(self):
        return True

    def set(self, key, value):
        return True

    def get(self, key):
        return {cv2.CAP_PROP_FRAME_WIDTH: 320.0, cv2.CAP_PROP_FRAME_HEIGHT: 240.0}[key]


def test_a_resolution_that_the_camera_silently_replaces_is_left_out(monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    options = {"kind": "camera", "path": "/dev/video7"}
    assert isinstance(tracker.open_source(options, 320, 240), Webcam)
    assert tracker.open_source(options, 352, 288) is None


def measure(cli, folder, text):
    outcome = cli("measure", write_plan(folder, CAMERA + text), "-o", folder / "runs")
    assert outcome.status == 0, outcome.err
    return load_run(folder / "runs" / "a.none.none.1.json")


def test_a_generated_clip_is_recorded_as_such_with_its_parts(cli, tmp_path):
    run = measure(cli, tmp_path, 'source = "generated"\nresolutions = ["160x120", "176 × 144"]')
    assert run.conditions["source"] == "generated"
    assert not any("red object" in note for note in run.notes)
    parts = [run.series[f"176x144/{part}"] for part in ("capture", "processing", "drawing")]
    whole = run.series["176x144/time"]
    assert (whole.quantity, whole.conditions) == ("frame_time", {"pixels": 25344})
    assert len(whole.samples) == 12
    assert (np.sum([part.samples for part in parts], axis=0) <= whole.samples).all()


def test_a_video_file_with_a_meter(cli, tmp_path):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 30, (64, 48))
    for frame in [*tracker.generated_frames(64, 48)[:3], np.zeros((48, 64, 3), np.uint8)]:
        video.write(frame)
    video.release()
    (tmp_path / "sensor").write_text("6300000\n")
    meter = f'[power]\nsource = "hwmon"\npath = "{tmp_path}/sensor"'
    run = measure(cli, tmp_path, f'source = "a.avi"\nresolutions = ["160x120"]\n{meter}')
    assert run.conditions["source"] == "file"
    assert "a red object was found in 9 of 12 frames" in run.notes
    assert run.series["160x120/time"].power_watts == 6.3
