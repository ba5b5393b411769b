"""Removing paths, names and secrets."""

import pytest
from support.results import result

from fusionlab.runner.privacy import Scrubber


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ('at "/home/ada/My Files/x.py":3', 'at "…/x.py":3'),
        ("in /opt/lib/libnvfuser.so)", "in …/libnvfuser.so)"),
        ("ada has no access", "[user] has no access"),
        ("key s3cr3t-value!", "key [secret]!"),
        ("https://me:pw@example.org/a/b", "https://example.org/a/b"),
        ("PATH=/opt/x/bin:/data/private/bin:/bin is wrong", "PATH=[paths] is wrong"),
        ("PYTHONPATH=.:/data/private/lib", "PYTHONPATH=.:…/lib"),
        ("in '/opt/A Tool/bin:/data/private'", "in '[paths]'"),
        ("['/opt/x/lib', '/data/Q3 plans/lib']", "['…/lib', '…/lib']"),
        ('no "/mnt/Big Client (2)/run 1.pt"', 'no "…/run 1.pt"'),
        (r"cd /mnt/Big\ Client/src -I/opt/x/include ~/a/b", "cd …/src -I…/include …/b"),
        ("`t[a=/data/run 1/x/w.pt, b=/data/run 2/v]`", "`t[a=…/w.pt, b=…/v]`"),
        ("cannot write /data/private/ at all", "cannot write …/ at all"),
        ("it was 9f3Kq7Lm2Xv8Rt4B.", "it was [secret]."),
        ("ghp_" + "a" * 36, "[secret]"),
        ("MY_PAT=letmein, {'DB_PASS': 'letmein'}", "MY_PAT=[secret], {'DB_PASS': '[secret]'}"),
        ("bfloat16 gather_cross_entropy", "bfloat16 gather_cross_entropy"),
        ("MAX_TOKENS=131072 NVFUSER_DISABLE=resize_scheduler",) * 2,
        ("'/' or '/=' for T0[i0]/*c*/ at a.cpp:12",) * 2,
        ("a / b, 1/2/3, adapter and GB/s", "a / b, 1/2/3, adapter and GB/s"),
    ],
)
def test_scrubbing(monkeypatch, text, scrubbed):
    monkeypatch.setenv("HOME", "/home/ada/My Files")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setenv("SOME_API_KEY", "s3cr3t-value")
    monkeypatch.setenv("WHATEVER", "9f3Kq7Lm2Xv8Rt4B")
    monkeypatch.setenv("DTYPE", "bfloat16")
    monkeypatch.setenv("CASE", "gather_cross_entropy")
    assert Scrubber().text(text) == scrubbed


def test_a_parameter_that_is_a_path_may_have_spaces():
    params = {"file": "/data/run 1/private/w.pt", "op": "/", "n": 3}
    assert Scrubber().result(result(params=params)).params == {"file": "…/w.pt", "op": "/", "n": 3}
