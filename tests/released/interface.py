"""Describes the Python API and the command line, and says how a later one breaks an earlier."""

import inspect

import click

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name}
        | ({} if p.default is p.empty else {"default": repr(p.default)})
        for p in inspect.signature(function).parameters.values()
    ]


def python_interface(module):
    """The parameters of each function, class and method, and None for any other name."""
    found = {}
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.isclass(value) and issubclass(value, Exception):
            found[name] = None
            continue
        found[name] = parameters(value)
        for member, item in inspect.getmembers(value) if inspect.isclass(value) else []:
            if inspect.isfunction(item) and (member[0] != "_" or member == "__call__"):
                found[f"{name}.{member}"] = parameters(item)[1:]
            elif member[0] != "_":
                found[f"{name}.{member}"] = None
    return found


def python_breaks(released, today):
    for name, old in released.items():
        if name not in today:
            yield f"{name} is gone"
        elif (old is None) != (today[name] is None):
            yield f"{name} is another kind of thing"
        elif old is not None:
            yield from (f"{name}: {text}" for text in _signature_breaks(old, today[name]))


def _signature_breaks(old, new):
    unmatched = {p["name"]: (place, p) for place, p in enumerate(new)}
    for old_place, before in enumerate(old):
        name = before["name"]
        place, now = unmatched.pop(name, (None, None))
        if now is None:
            yield f"{name} is gone"
        elif now["kind"] not in (before["kind"], "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is passed in another way"
        elif before["kind"] in _POSITIONAL and place != old_place:
            yield f"{name} has moved"
        elif "default" in before and now.get("default") != before["default"]:
            yield f"{name} has another default"
    for name, (_, added) in unmatched.items():
        if "default" not in added and not added["kind"].startswith("VAR"):
            yield f"{name} is new and required"


def command_interface(main):
    """For the program and each command: options by every spelling, and arguments by place."""
    context = click.Context(main, **main.context_settings)
    commands = {name: main.get_command(context, name) for name in main.list_commands(context)}
    found = {}
    for name, command in {"qkern": main, **commands}.items():
        params = command.get_params(click.Context(command, context))
        arguments = [p for p in params if isinstance(p, click.Argument)]
        options = [p for p in params if p not in arguments]
        found[name] = {f"argument {i + 1}": _parameter(p) for i, p in enumerate(arguments)}
        found[name] |= {word: _parameter(p) for p in options for word in p.opts + p.secondary_opts}
    return found


def _parameter(parameter):
    """Only what is set, in terms that every version of click shares."""
    info = parameter.to_info_dict()
    facts = {key: info.get(key) for key in ("default", "required", "multiple", "is_flag")}
    facts |= {key: info["type"].get(key) for key in ("min", "max")}
    facts["nargs"] = None if info["nargs"] == 1 else info["nargs"]
    facts["choices"] = list(info["type"].get("choices", [])) or None
    if isinstance(facts["default"], tuple):  # as JSON gives it back
        facts["default"] = list(facts["default"])
    return {key: value for key, value in facts.items() if value is not None and value is not False}


def command_breaks(released, today):
    for command, old in released.items():
        if command not in today:
            yield f"{command} is gone"
            continue
        for word in old | today[command]:
            texts = _parameter_breaks(old.get(word), today[command].get(word))
            yield from (f"{command}: {word} {text}" for text in texts)


def _parameter_breaks(old, new):
    if new is None:
        yield "is gone"
        return
    if new.get("required") and not (old or {}).get("required"):
        yield "is now required"
    if old is None:
        return
    if old.get("default") != new.get("default"):
        yield "has another default"
    if any(old.get(key) != new.get(key) for key in ("is_flag", "nargs")):
        yield "takes another number of values"
    if old.get("multiple") and not new.get("multiple"):
        yield "cannot be repeated"
    if (
        ("choices" in new and not {*old.get("choices", [None])} <= {*new["choices"]})
        or ("min" in new and not ("min" in old and new["min"] <= old["min"]))
        or ("max" in new and not ("max" in old and new["max"] >= old["max"]))
    ):
        yield "takes fewer values"
