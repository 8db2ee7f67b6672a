"""The docs' commands and files, as they stand there."""

import re
import shlex
from pathlib import Path

import pytest
import typer

from fleet import config
from fleet.commands.app import app
from fleet.settings import Settings
from tests.rig.markets import Machine
from tests.rig.model import make_exportable_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("fleet ")]


def parse(words):
    command, context = typer.main.get_command(app), None
    while hasattr(command, "commands"):
        context = command.context_class(command, parent=context)
        command, words = command.commands[words[0]], words[1:]
    return command.make_context(command.name, list(words), parent=context).params


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_parses_every_file_loads_and_every_link_leads_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for words in commands(page):
        assert "name" in parse(words)
    for text in blocks(page, "yaml"):
        (tmp_path / "fleet.yaml").write_text(text)
        assert config.apply(config.from_file(), Settings()) != Settings()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


def test_every_command_and_every_option_of_up_is_in_the_reference():
    text, root = (ROOT / "docs/commands.md").read_text(), typer.main.get_command(app)
    assert [name for name in root.commands if f"`fleet {name}" not in text] == []
    assert [one.opts[0] for one in root.commands["up"].params if f"`{one.opts[0]}`" not in text] == []


def test_the_readmes_commands_run_in_their_order(user, tiny_model, open_market):
    """With a tiny model. Those that need another machine, or that never end, run as far as they can here."""
    market = open_market("octa", [Machine(f"AAAA-{n}", 0.1) for n in range(4)])
    (user.folder / "fleet.yaml").write_text(f"model: {make_exportable_model(user.home / 'model')}\n")
    (user.folder / "problems.csv").write_text("question,answer\n" + "".join(f"{n} + 1,{n + 1}\n" for n in range(200)))
    (user.home / ".ssh/config").write_text("Host gpu-box\n HostName 127.0.0.1\n Port 9\n")
    ran = []
    for words in commands(ROOT / "README.md"):
        if "--host" in words:
            assert "cannot reach" in user.run(*words, code=1).stderr
        elif words[0] == "login":
            user.run(*words, typing=market.key)
        elif words[0] == "up" and "--name" in words:
            user.run(*words, "--dry-run")
        elif words[0] == "dashboard":
            user.run(*words, "--export", "monitoring")
        elif words[0] == "down":
            user.run(*words)
        else:
            user.run(*(word for word in words if word != "-f"))
        ran.append(words[0])
    assert {"up", "status", "down", "eval", "export"} <= set(ran) and list(user.folder.glob("*/*.gguf"))

    [program] = blocks(ROOT / "docs/python.md", "python")
    user.program = Path(user.program).with_name("python")
    small = re.sub(r"fleet\.up\(", f"fleet.up(model={str(tiny_model)!r}, ", program)
    assert "node-1" in user.run("-c", small).stdout
    user.program = user.program.with_name("fleet")
