import re
import shlex

import pytest
import typer

from multibox.cli.main import COMMANDS, app


@pytest.mark.parametrize("name", COMMANDS)
def test_help_names_the_values_and_not_their_types(cli, name):
    code, text, _ = cli(name, "--help")
    assert code == 0
    assert text.startswith(f"Usage: multibox {name} [OPTIONS]")
    assert not re.search(r"<(list|str|int|float|path)|\{[A-Z]+\}", text)


def test_the_examples_in_help_are_valid_commands(cli):
    texts = "".join(cli(*name, "--help").out for name in ((), *zip(COMMANDS)))
    examples = re.findall(r"^ +multibox (?!.*--help)(.*)", texts, re.MULTILINE)
    assert len(examples) > 4
    for line in examples:
        name, *arguments = shlex.split(line, comments=True)
        typer.main.get_command(app).commands[name].make_context(name, arguments)
