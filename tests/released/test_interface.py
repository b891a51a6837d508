"""Every released call and command line is still accepted, with the same defaults."""

import importlib

import click
import pytest

import qkern
from qkern.cli import main
from released import recorded
from released.interface import (
    command_breaks,
    command_interface,
    parameters,
    python_breaks,
    python_interface,
)


@pytest.mark.parametrize("module", ["qkern", "qkern.onnx"])  # tests/peers has qkern.torch
def test_the_python_api(module):
    today = python_interface(importlib.import_module(module))
    assert list(python_breaks(recorded("python")[module], today)) == []


@pytest.mark.parametrize("module", recorded("second/python"))
def test_what_the_second_release_added_to_it(module):
    today = python_interface(importlib.import_module(module))
    assert list(python_breaks(recorded("second/python")[module], today)) == []


def test_what_signatures_do_not_show():
    assert set(recorded("targets")) <= set(qkern.targets())
    assert issubclass(qkern.TargetError, RuntimeError)
    description = qkern.Linear(qkern.quantize([[1.0]])).describe((1, 1))
    assert description == (description.algorithm, description.kernel)


def test_the_command_line():
    first, today = recorded("commands"), command_interface(main)
    second = {name: first.get(name, {}) | new for name, new in recorded("second/commands").items()}
    assert [*command_breaks(first, today), *command_breaks(second, today)] == []


@pytest.mark.parametrize(
    ("later", "breaks"),
    [
        (lambda x, y=1, *, z=2: 0, []),
        (lambda x=0, y=1, new=0, z=2, **more: 0, []),
        (lambda x, y=1: 0, ["f: z is gone"]),
        (lambda x, new=0, y=1, *, z=2: 0, ["f: y has moved"]),
        (lambda x, *, y=1, z=2: 0, ["f: y is passed in another way"]),
        (lambda x, /, y=1, *, z=2: 0, ["f: x is passed in another way"]),
        (lambda x, y, *, z=3: 0, ["f: y has another default", "f: z has another default"]),
        (lambda x, y=1, *, z=2, new: 0, ["f: new is new and required"]),
    ],
)
def test_which_changes_break_a_signature(later, breaks):
    released = {"f": parameters(lambda x, y=1, *, z=2: 0)}
    assert list(python_breaks(released, {"f": parameters(later)})) == breaks


def test_a_name_that_is_gone_or_has_become_a_method_is_a_break():
    breaks = python_breaks({"C.gone": None, "C.shape": None}, {"C.shape": [], "C.new": None})
    assert list(breaks) == ["C.gone is gone", "C.shape is another kind of thing"]


def program(*params, name="c"):
    return command_interface(click.Group(commands=[click.Command(name, params=list(params))]))


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"type": click.Choice("ab")}, {"type": click.Choice("abc"), "multiple": True}, None),
        ({"type": click.IntRange(1, 8), "required": True}, {"type": click.IntRange(0)}, None),
        ({"type": click.Choice("ab")}, {"type": click.Choice("ac")}, "takes fewer values"),
        ({}, {"type": click.Choice("ab")}, "takes fewer values"),
        ({"type": click.IntRange(0)}, {"type": click.IntRange(1)}, "takes fewer values"),
        ({"type": click.IntRange(0)}, {"type": click.IntRange(0, 8)}, "takes fewer values"),
        ({"default": 0}, {"default": 1}, "has another default"),
        ({"is_flag": True}, {}, "takes another number of values"),
        ({"multiple": True}, {}, "cannot be repeated"),
        ({}, {"required": True}, "is now required"),
    ],
)
def test_which_changes_break_an_option(before, after, expected):
    released, today = (program(click.Option(["--x"], **settings)) for settings in (before, after))
    assert list(command_breaks(released, today)) == ([f"c: --x {expected}"] if expected else [])


def test_which_changes_break_a_command():
    released = program(click.Option(["--x", "-x"]))
    today = program(click.Option(["--x"]), click.Option(["--new"]), click.Argument(["file"]))
    assert list(command_breaks(released, today)) == [
        "c: -x is gone",
        "c: argument 1 is now required",
    ]
    assert list(command_breaks(released, program(name="d"))) == ["c is gone"]
