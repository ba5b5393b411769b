"""Settings for all tests. The folders group them by what they need.

unit/ needs no toolchain, and mirrors the package. compiler/ runs the real nvFuser on a virtual GPU.
docs/ checks the manual.
"""

import os

import pytest
from hypothesis import settings
from support import ROOT

settings.register_profile("fusionlab", deadline=None, derandomize=True, database=None)
settings.load_profile("fusionlab")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if ROOT / "tests" / "compiler" in item.path.parents:
            item.add_marker("compiler")


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_user(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FUSIONLAB_CONFIG", str(tmp_path_factory.mktemp("config")))
        for name in [name for name in os.environ if name.startswith("NVFUSER_")]:
            patch.delenv(name)
        yield
