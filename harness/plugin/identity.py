"""Which scenario a test is: its names, its title, and the command that runs it again."""

import inspect
import re

import pytest

from harness.plugin.targets import ChosenTarget
from harness.results.format1 import former_name
from harness.results.result import Result
from harness.runner.catalogue import Demands, catalogue_folder
from harness.runner.commands import AGAIN, pasteable


def is_shipped(item: pytest.Item) -> bool:
    return item.path.resolve().is_relative_to(catalogue_folder().resolve())


def identify(item: pytest.Function, chosen: ChosenTarget, demands: Demands) -> Result:
    """Its name leaves out its target, and its folder, which depends on where pytest runs."""
    test, option = item.nodeid.partition("::")[2], item.config.getoption
    function, _, parameters = f"{item.path.name}::{test}".partition("[")
    case = f"-{parameters[:-1]}-".replace(f"-{chosen.name}-", "-", 1)[1:-1]
    name = f"{function}[{case}]" if case else function
    flags = [f"target={chosen.argument}", f"seed={option('rpc_seed')}", f"report={AGAIN}"]
    flags += ["long"] * option("rpc_long") + [f"require={one}" for one in option("rpc_require")]
    if is_shipped(item):
        command = pasteable("rpcharness", ["run", name, *(f"--{one}" for one in flags)])
    else:
        command = pasteable("pytest", [f"{item.path}::{test}", *(f"--rpc-{one}" for one in flags)])
    target, (title, about) = chosen.target.description, _describe(item, case)
    return Result(
        name,
        target.name,
        target.is_simulated,
        title,
        command,
        question=target.question,
        words=target.words,
        about=about,
        guarantees=demands.guarantees,
        # A user's own that runs at all is judged by everything that it names.
        required=target.required + (() if is_shipped(item) else demands.guarantees),
        catalogue=chosen.catalogue if is_shipped(item) and demands.guarantees else None,
    )


def names_of(item: pytest.Item, scenario: str) -> set[str]:
    """As a list and a failure's heading show it, and without its target. Old ones too."""
    in_file = f"{item.path.name}::{item.name}"
    names = {scenario, in_file, former_name(scenario), former_name(in_file)}
    return {item.nodeid, item.name, former_name(in_file).partition("::")[2], *names}


def former_keywords(item: pytest.Item) -> set[str]:
    """The words of -k that name it as it once was. A plain one, like "kill", means what it says."""
    former = former_name(f"{item.path.name}::{item.name}")
    words = re.findall(r"[^\s()]+", item.config.getoption("keyword"))
    return {word for word in words if word in former and re.search("kernel|[_-]", word)}


def _describe(item: pytest.Function, case: str) -> tuple[str, str]:
    """The first paragraph of its docstring, and the rest. Ours name their parameters in braces."""
    first, _, rest = (inspect.getdoc(item.function) or "").partition("\n\n")
    title = " ".join(first.split()).removesuffix(".")
    if is_shipped(item) and "{" in title:
        title = title.format(**item.callspec.params, case=case)
    else:
        title = title or item.originalname.removeprefix("test_").replace("_", " ")
        title += f" [{case}]" * bool(case)
    return title, " ".join(rest.split())
