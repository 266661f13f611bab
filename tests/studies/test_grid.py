import pytest

from hyperlag.model.base.errors import InputError
from hyperlag.model.studies import grid


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1ms, 1000 µs,", ["1ms", "1000 µs", ""]),
        ('[0,1],{a=1,b=2},"x,y"', ["[0,1]", "{a=1,b=2}", '"x,y"']),
        ("-1..1,9", ["-1", "0", "1", "9"]),
        ("0.1..0.3:0.1", ["0.1", "0.2", "0.3"]),
        ("500us..1.5ms:500us", ["500us", "1ms", "1.5ms"]),
        ("1..9ms:x3", ["1ms", "3ms", "9ms"]),
        ("../a.toml", ["../a.toml"]),
    ],
)
def test_values(text, values):
    assert grid.expand(text, "here") == values


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["a"], "PATH=A,B,C"),
        (["a=1ms..5ms"], "needs a step"),
        (["a=5..1"], "never reaches"),
        (["a=0..4:x2"], "never reaches"),
        (["a=1..2kg:1"], "unknown unit"),
        (["a=1", "A=2"], "twice"),
        (["a=1..999999999999"], "over 100000"),
        (["a=1..1000", "b=1..1000"], "1000000 points"),
    ],
)
def test_refusals(options, named):
    with pytest.raises(InputError, match=named):
        grid.grid(grid.parse_axes(options))


def test_variants_from_options_and_from_a_file_agree(tmp_path):
    path = tmp_path / "variants.toml"
    path.write_text('[base]\n[pinned]\nvms.a.cores = [0, 1]\n"vms.a.budget" = ""\n')
    options = grid.parse_variants(["base", "pinned: vms.a.cores=[0,1], vms.a.budget="])
    assert options == grid.read_variants(path)
    assert options["pinned"] == {"vms.a.cores": [0, 1], "vms.a.budget": None}
