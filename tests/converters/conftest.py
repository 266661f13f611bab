import pytest

from hyperlag.model.converters.convert import convert


@pytest.fixture
def converted(tmp_path):
    """Convert texts, each saved under its keyword's name with "_" as the dot."""

    def run(options=None, **files):
        paths = [tmp_path / name.replace("_", ".") for name in files]
        for path, text in zip(paths, files.values(), strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return convert(paths, folder=tmp_path, **(options or {}))

    return run
