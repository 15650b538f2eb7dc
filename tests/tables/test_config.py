import pytest

from jaxuq.core.errors import InputError
from jaxuq.tables.config import MAX_CONFIG_BYTES, read_config

ALIASES = "a0: &a0 [x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12))


def test_values_are_read_as_they_were_meant(tmp_path):
    text = "\ufeffrate: 3e-4\r\nscale: 1:6:1\r\nname: '3e-4'\r\nsets: [1, 2.5, true]\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode())
    expected = {"rate": 3e-4, "scale": "1:6:1", "name": "3e-4", "sets": [1, 2.5, True]}
    assert read_config(tmp_path / "c.yaml") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "name: value"),
        (b"a: 1\n\tb: 2", "Line 2"),
        (b"a: 1\nb: 2\na: 3", "Line 3 .*'a' a second time"),
        (b"a: caf\xe9 ", "UTF-8"),
        (b"a: !!python/name:os.getcwd", "not valid YAML"),
        (b"a: " + b"x" * MAX_CONFIG_BYTES, "limit"),
        (b"a: &a [*a]", "limit"),
        (ALIASES.encode(), "limit"),
        (b"- " * 2000, "too deeply"),
    ],
    ids=range(9),
)
def test_a_fault_is_named(tmp_path, content, message):
    (tmp_path / "c.yaml").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_config(tmp_path / "c.yaml")
