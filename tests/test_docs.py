import json
import re
import textwrap

import jsonschema
import pytest
import typer
import yaml

from pipeline.cli.main import app
from pipeline.config.load import load_config
from tests.support.tools import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
OTHER_YAML = "# Collector", "# Helm values", "# Kubernetes", "# GitHub Actions"


def blocks(language):
    """Each code block of the manual and the changelog, under its page and line."""
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        text = page.read_text()
        for block in re.finditer(rf"^( *)```{language}\n(.*?)^\1```", text, re.MULTILINE | re.DOTALL):
            yield pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_the_readme_lists_every_page():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append((page.name, path, anchor))
    assert broken == []
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.mark.parametrize("block", list(blocks("yaml")))
def test_every_yaml_block_is_valid(block, tmp_path, monkeypatch):
    """A block is the stage's configuration, or a list of its sources, unless its first line says otherwise."""
    document, *_ = yaml.safe_load_all(block)
    assert isinstance(document, dict | list)
    if block.startswith("# Helm values"):
        schema = ROOT / "configs" / "helm" / "otlp-symbolizer" / "values.schema.json"
        jsonschema.validate(document, json.loads(schema.read_text()))
    elif not block.startswith(OTHER_YAML):
        for name in re.findall(r"\$\{(?:env:)?(\w+)\}", block):
            monkeypatch.setenv(name, "example")
        fragment = {"symbolizer": {"sources": document}} if isinstance(document, list) else document
        kafka = {"kafka": {"brokers": ["kafka.example.com:9092"]}}
        (tmp_path / "stage.yaml").write_text(yaml.safe_dump({"receivers": kafka} | fragment))
        load_config(tmp_path / "stage.yaml", must_run=False)


@pytest.mark.parametrize("block", list(blocks("sh")))
def test_every_command_has_the_flags_that_it_is_shown_with(block):
    for line in re.findall(r"(?:^|[ /])otlp-symbolizer ([a-z][^|#;&\n]*)", block.replace("\\\n", " "), re.MULTILINE):
        command, words = typer.main.get_command(app), line.split()
        if words[0] not in command.commands:  # such as the name of a Helm release
            continue
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known | {"--help"}, line
