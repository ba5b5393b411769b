"""The project's checks. `nox` alone runs the three that CI runs."""

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["lint", "typecheck", "tests"]
nox.options.default_venv_backend = "uv|virtualenv"

PROJECT = nox.project.load_toml("pyproject.toml")


@nox.session
def lint(session):
    """Check style, formatting and the direction of imports."""
    session.install(*nox.project.dependency_groups(PROJECT, "lint"))
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", env={"PYTHONPATH": "."})


@nox.session
def typecheck(session):
    """Check the source with strict mypy."""
    session.install("-e", ".", *nox.project.dependency_groups(PROJECT, "typecheck"))
    session.run("mypy")


@nox.session
def tests(session):
    """Run the tests; arguments after -- go to pytest."""
    session.install("-e", ".[test]")
    session.run(
        "pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "loadfile", *session.posargs
    )
