import pytest

from hyperlag.calibration.readers import read_measurements


@pytest.fixture
def read(tmp_path):
    """Read text or bytes as a measurement file."""

    def read(content, **options):
        path = tmp_path / "log.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_measurements(path, **options)

    return read
