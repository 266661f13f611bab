import pytest

from hyperlag.model.converters.convert import convert
from hyperlag.model.scenario.schema import parse_scenario


@pytest.fixture
def converted(tmp_path):
    """Convert texts, each saved under its keyword's name with "_" as the dot."""

    def run(options=None, **files):
        paths = [tmp_path / name.replace("_", ".") for name in files]
        for path, text in zip(paths, files.values(), strict=True):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        result = convert(paths, folder=tmp_path, **(options or {}))
        assert parse_scenario(result.text).to_document() == result.scenario.to_document()
        return result

    return run
