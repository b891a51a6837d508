"""The README and the core pages say what is true."""

import re
import shlex

import click
import pytest
from toolbox import ROOT, qkern_command

import qkern
from qkern.cli import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read(page), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def commands():
    context = click.Context(main)
    return {name: main.get_command(context, name) for name in main.list_commands(context)}


@pytest.mark.parametrize(
    "page", ["README.md", "docs/api.md", "docs/arithmetic.md", "docs/architecture.md"]
)
def test_examples_print_what_their_comments_say(page, capsys):
    source = "\n".join(blocks(page, "python"))
    expected = re.findall(r"^print\(.*\)  # (.*)", source, re.MULTILINE)
    assert expected
    exec(compile(source, page, "exec"), {})
    assert capsys.readouterr().out.splitlines() == expected


def test_the_readmes_assembly_is_generated():
    (excerpt,), kernel = (
        blocks("README.md", "asm"),
        re.search(r"qkern show (\w+)", read("README.md")),
    )
    assert excerpt in qkern_command("show", kernel[1])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`|^    [^\n]*", "", read(page), flags=re.DOTALL | re.MULTILINE)
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)", prose):
        path = page.parent / name if name else page
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in read("README.md")] == []


def test_the_api_page_has_every_name_and_variable():
    names = [name for name, value in vars(qkern).items() if name[0] != "_" and callable(value)]
    names = [name for name in names if getattr(qkern, name).__module__.startswith("qkern")]
    for file in (ROOT / "runtime/qkern").rglob("*.py"):
        names += re.findall(r'environ\.get\("(\w+)"', read(file))
    assert [name for name in names if not re.search(rf"[`.]{name}\b", read("docs/api.md"))] == []


@pytest.mark.parametrize("name", commands())
def test_the_cli_page_has_every_option(name):
    common, *sections = read("docs/cli.md").split("\n## ")
    (section,) = (text for text in sections if text.startswith(f"{name}\n"))
    options = [item.opts for item in commands()[name].params if isinstance(item, click.Option)]
    longs = [next(text for text in spellings if text.startswith("--")) for spellings in options]
    assert [option for option in longs if option not in common + section] == []


def test_the_cli_pages_commands_are_accepted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kernels").mkdir()
    for name in ("model.onnx", "input.npy"):
        (tmp_path / name).touch()
    lines = re.findall(r"^qkern .*", "".join(blocks("docs/cli.md", "sh")), re.MULTILINE)
    used = set()
    for line in lines:
        _, name, *words = shlex.split(line, comments=True)
        commands()[name].make_context(name, words, **main.context_settings).close()
        used.add(name)
    assert used == set(commands())
