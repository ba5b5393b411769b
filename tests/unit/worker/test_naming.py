"""The names of a script's fusions, and of the values of parameters."""

import math
from pathlib import PurePosixPath

import pytest

from fusionlab.worker.record.naming import Name, Naming, displayed

FILE = "/users/repro.py"


def named(source, subclass=None):
    """Run a script, and return the name that its calls of `op()` give `fd`."""
    fd, naming = object(), Naming()

    def op(name="exp"):
        naming.count(name, fd, subclass, FILE)

    exec(compile(source, FILE, "exec"), {"fd": fd, "op": op})
    return naming.name


def test_the_outermost_function_that_takes_fd_names_the_fusion():
    source = "def inner(fd): op()\ndef outer(x, d): inner(d)\ndef main(): outer(1, fd)\nmain()"
    assert named(source, subclass="Mine") == Name("outer", 2)


def test_a_definition_method_is_named_after_its_class():
    assert named("def definition(self):\n    op()\ndefinition(fd)", "Mine") == Name("Mine", 2)


def test_other_ops_are_named_after_their_function_or_their_file():
    in_function = named("def test():\n    (lambda fd: [op() for _ in 'a'])(fd)\ntest()")
    assert in_function == Name("test", 2)
    assert named("\n\nop()") == Name("repro", 3)


@pytest.mark.parametrize("body", ["declare(fd); op()", "op(); op(); cast(fd)", "cast(fd); op()"])
def test_a_helper_that_declares_or_casts_does_not_name_the_fusion(body):
    helpers = "def declare(fd): op('define_tensor'); op('define_scalar')\ndef cast(fd): op('cast')"
    assert named(f"{helpers}\ndef squash(): {body}\nsquash()").text == "squash"


def test_an_op_outside_the_users_file_has_no_line():
    naming = Naming()
    naming.count("exp", object(), "Mine", FILE)
    assert naming.name == Name("Mine", None)


@pytest.mark.parametrize(
    ("caller", "name"), [("computation", "nvFusion2"), ("backward_fn", "backward.nvFusion2")]
)
def test_a_region_of_thunder_has_its_number_and_its_direction(caller, name):
    source = f"""
class FusionDefinitionWrapper:
    name = "nvFusion2: (add, mul)"
    def __call__(self, fd): op()
def {caller}(): FusionDefinitionWrapper()(fd)
{caller}()"""
    assert named(source) == Name(name, None)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (None, None),
        (2.5, 2.5),
        ("x" * 100, "x" * 100),
        ([1, (True, [math.sin])], (1, (True, ("sin",)))),
        (PurePosixPath("a/b"), "a/b"),
        (object(), "object"),  # its address would differ between runs
        (dict.fromkeys(range(100)), "dict"),
    ],
)
def test_a_value_is_shown_as_plain_data_or_by_a_short_name(value, shown):
    assert displayed(value) == shown
