"""`fusionlab toolchains` and `fusionlab doctor`."""

import platform
import subprocess
import sys

import pytest
from support import ROOT
from support.command import in_process
from support.wheels import wheel

from fusionlab.targets import recipes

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
    assert listed == dict.fromkeys([*recipes.load(), "tiny"], "no")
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


def test_versions_that_a_spreadsheet_took_for_numbers_are_read(tmp_path, monkeypatch):
    monkeypatch.setenv("FUSIONLAB_CONFIG", str(tmp_path))
    rows = [
        "My toolchains;;;;",
        HEADER.strip().replace(",", ";"),
        "a;3,1;x;y;12,8",
        "b;3,12;x;y;13",
    ]
    (tmp_path / "toolchains.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    assert [(recipes.find(name).pythons, recipes.find(name).cuda) for name in "ab"] == [
        (("3.10",), "12.8"),
        (("3.12",), "13.0"),
    ]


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


def own_python(folder, nvfuser_wheel, cuda):
    """Return the option for a Python that seems to have this wheel, and a torch for this CUDA."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    site = folder / "env" / "lib" / f"python{VERSION}" / "site-packages"
    for name in ("torch", "nvfuser_direct", f"{nvfuser_wheel}-0.2.36.dist-info"):
        (site / name).mkdir()
    (site / "torch" / "version.py").write_text(f"__version__ = '2.10.0'\ncuda = {cuda!r}\n")
    return "--python", folder / "env" / "bin" / "python"


@pytest.mark.parametrize(
    ("nvfuser_wheel", "cuda", "remedy"),
    [
        ("nvfuser_cu130_torch210", "12.8", "Install nvfuser-cu128-torch210 instead"),
        ("nvfuser_cu130", "12.8", "Install nvfuser-cu128 instead"),
        ("nvfuser_cu130_torch210", None, "a CUDA build"),
    ],
)
def test_builds_for_different_cudas_are_found_before_they_crash(
    tmp_path, nvfuser_wheel, cuda, remedy
):
    python = own_python(tmp_path, nvfuser_wheel, cuda)
    checked = in_process(tmp_path, "doctor", *python)
    assert checked.status == 1
    assert remedy in checked.out.partition("FAULT  builds")[2]
    assert remedy in in_process(tmp_path, "run", ROOT / "cases" / "bart_attn.py", *python).err


def test_aarch64_is_no_fault_with_a_python_of_the_users(tmp_path, own, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    python = own_python(tmp_path, "nvfuser_cu130", cuda=None)
    assert "ok     system   Linux on aarch64" in in_process(tmp_path, "doctor", *python).out
    assert "--python" in in_process(tmp_path, "doctor", env=own).out.partition("FAULT  system")[2]
