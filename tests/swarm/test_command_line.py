"""What every command shares: help, exit status and the messages for a wrong call."""

import os
import re

import pytest


def test_every_command_has_help(hearsay):
    names = re.findall(r"^  (\w+(?: \w+)?)  ", hearsay.run("--help").stdout, re.MULTILINE)
    assert {"eval", "export", "generate"} <= set(names)
    for name in names:
        assert hearsay.run(*name.split(), "--help").stdout.startswith(f"Usage: hearsay {name}")
    assert re.fullmatch(r"hearsay \d+\.\d+\.\d+\n", hearsay.run("--version").stdout)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "Commands:"),
        ("exprot", "the nearest is 'export'"),
        ("export out", "--dir D is required"),
        ("export --dir d", "expected OUT"),
        ("export --dir d out more", "unexpected argument 'more'"),
        ("export out --dir", "--dir needs a value"),
        ("export out --dir --json", "--dir needs a value"),
        ("export out --dir=d --rund=3", "the nearest is --round"),
        ("export out --dir=d --round=1.5", "--round takes a whole number"),
        ("export out --dir=d --json=yes", "--json takes no value"),
        ("generate ./m --prompt a --temperature nan", "--temperature takes a number"),
        ("eval ./m", "give --data"),
    ],
)
def test_a_wrong_call_exits_with_2(hearsay, tmp_path, words, cause):
    done = hearsay.run(*words.split(), status=2, cwd=tmp_path)
    assert cause in done.stderr
    assert not done.stdout and not list(tmp_path.iterdir())


@pytest.mark.parametrize("folder", ["missing", os.fsdecode(b"caf\xe9")], ids=["plain", "latin-1"])
def test_a_failure_exits_with_1_and_still_ends_with_json(hearsay, tmp_path, folder):
    assert "No such file" in hearsay.json("export", "--dir", folder, "out", status=1, cwd=tmp_path)["error"]
