"""Removing paths, names and secrets."""

import pytest

from fusionlab.runner.privacy import Scrubber


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('at "/home/ada/My Files/x.py":3', 'at "…/x.py":3'),
        ("in /opt/lib/libnvfuser.so)", "in …/libnvfuser.so)"),
        ("ada has no access", "[user] has no access"),
        ("key s3cr3t-value!", "key [secret]!"),
        ("https://me:pw@example.org/a/b", "https://example.org/a/b"),
        ("a / b, 1/2/3, adapter and GB/s", "a / b, 1/2/3, adapter and GB/s"),
    ],
)
def test_scrubbing(monkeypatch, text, scrubbed):
    monkeypatch.setenv("HOME", "/home/ada/My Files")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setenv("SOME_API_KEY", "s3cr3t-value")
    assert Scrubber().text(text) == scrubbed
