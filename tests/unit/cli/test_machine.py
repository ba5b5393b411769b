"""`fusionlab toolchains` and `fusionlab doctor`."""

import subprocess
import sys

import pytest
from support import ROOT
from support.command import in_process
from support.wheels import wheel

from fusionlab.toolchains import table

VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
HEADER = "name,pythons,nvfuser,torch,cuda\n"


@pytest.fixture
def own(tmp_path):
    """An empty cache, and a user's table with a tiny toolchain."""
    for name in ("tiny_fuser", "tiny_torch"):
        wheel(tmp_path, name)
    row = f"tiny,{VERSION},tiny_fuser==1.0,tiny_torch==1.0,12.8\n"
    (tmp_path / "toolchains.csv").write_text(HEADER + row)
    places = {"FUSIONLAB_CACHE": str(tmp_path / "cache"), "FUSIONLAB_CONFIG": str(tmp_path)}
    return places | {"UV_FIND_LINKS": str(tmp_path), "UV_OFFLINE": "1"}


def installed(ran):
    return {line.split()[0]: line.split()[-1] for line in ran.out.splitlines()[2:-2]}


def test_a_users_own_toolchain_is_listed_installed_and_removed(tmp_path, own):
    listed = installed(in_process(tmp_path, "toolchains", env=own))
    assert listed == dict.fromkeys([*table.load(), "tiny"], "no")
    assert len(listed) == 7
    assert installed(in_process(tmp_path, "toolchains", "install", "tiny", env=own)) == {
        "tiny": "kB"
    }
    assert installed(in_process(tmp_path, "toolchains", "remove", "tiny", env=own)) == {
        "tiny": "no"
    }
    assert not (tmp_path / "cache" / "toolchains" / "tiny").exists()


@pytest.mark.parametrize(
    ("row", "message"), [("../up,3.12,a,b,12.8", "a name may hold"), ("short,3.12", "nvfuser")]
)
def test_a_wrong_row_is_refused_with_its_line(tmp_path, own, row, message):
    (tmp_path / "toolchains.csv").write_text(f"{HEADER}{row}\n")
    ran = in_process(tmp_path, "toolchains", env=own)
    assert ran.status == 2
    assert "toolchains.csv:2: " in ran.err
    assert message in ran.err


def test_a_damaged_toolchain_gets_its_remedy(tmp_path, own):
    """This one has neither torch nor nvFuser, as if they had been deleted."""
    bart = ROOT / "cases" / "bart_attn.py"
    ran = in_process(tmp_path, "run", bart, "--toolchain", "tiny", env=own)
    assert ran.status == 2
    assert "run `fusionlab toolchains remove tiny` and try again" in ran.err
    checked = in_process(tmp_path, "doctor", "--toolchain", "tiny", env=own)
    assert checked.status == 1
    assert "fusionlab toolchains remove tiny" in checked.out


def test_doctor_installs_nothing_and_names_a_missing_compiler(tmp_path, own):
    ran = in_process(tmp_path, "doctor", env=own | {"PATH": str(tmp_path), "CC": ""})
    assert ran.status == 1
    assert "FAULT  compiler" in ran.out
    assert "apt install gcc" in ran.out
    assert "cu128-torch210 is not installed yet" in ran.out
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize(
    ("cuda", "remedy"),
    [("'12.8'", "Install nvfuser-cu128-torch210 in that one's place"), (None, "a CUDA build")],
)
def test_builds_for_different_cudas_are_found_before_they_crash(tmp_path, cuda, remedy):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    site = tmp_path / "env" / "lib" / f"python{VERSION}" / "site-packages"
    for name in ("torch", "nvfuser_direct", "nvfuser_cu130_torch210-0.2.36.dist-info"):
        (site / name).mkdir()
    (site / "torch" / "version.py").write_text(f"__version__ = '2.10.0'\ncuda = {cuda}\n")
    python = ("--python", tmp_path / "env" / "bin" / "python")
    checked = in_process(tmp_path, "doctor", *python)
    assert checked.status == 1
    assert remedy in checked.out.partition("FAULT  builds")[2]
    assert remedy in in_process(tmp_path, "run", ROOT / "cases" / "bart_attn.py", *python).err
