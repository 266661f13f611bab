import ast
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_class_name_is_used_twice():
    places = defaultdict(list)
    for folder in ("calibration", "cli", "model", "validation"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef):
                    places[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert places["Scenario"]
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
