"""The built wheel is whole."""

import os
import subprocess
import sys
import zipfile

from support import ROOT
from uv import find_uv_bin


def test_it_runs_from_a_built_wheel_outside_the_checkout(tmp_path):
    build = [
        find_uv_bin(),
        "build",
        "--wheel",
        "--python",
        sys.executable,
        "--out-dir",
        tmp_path,
        ROOT,
    ]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (tmp_path / "bart.py").write_text((ROOT / "cases" / "bart_attn.py").read_text())
    code = """
import sys, fusionlab.cli
assert "site" in fusionlab.__file__.split("/")
try:
    fusionlab.cli.main()
finally:
    assert "torch" not in sys.modules
"""
    arguments = ["run", "bart.py", "--dtype", "half", "-k", "qkv", "--gpu", "h100"]
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, env=environment, check=True
    )
    assert "horizontal miss" in (tmp_path / "reports" / "bart-half-k=qkv-h100.md").read_text()
