import os
import subprocess
import sys

import pytest
import uv

from fleet import assets
from tests.rig.hub import COMMIT, Hub


@pytest.mark.parametrize("is_gated", [False, True])
def test_a_model_is_fetched_beside_the_packages_which_do_not_depend_on_it(tmp_path, tiny_model, is_gated):
    with Hub(tiny_model, is_gated) as hub:
        told = {"FLEET_UV": uv.find_uv_bin(), "FLEET_FETCH": f"{hub.name}@{COMMIT}"} | hub.environment
        told |= {"HF_HUB_CACHE": str(tmp_path / "hub"), "UV_PYTHON": sys.executable}
        install = ["sh", assets.ROOT / "node/install.sh", tmp_path / "an env", "tasks"]
        subprocess.run(install, env=os.environ | told, check=True)

    assert (tmp_path / "an env/installed/tasks").exists() and not list(tmp_path.glob("an env/hub.*"))
    fetched = {path.name: path.read_bytes() for path in tmp_path.glob(f"hub/*/snapshots/{COMMIT}/*")}
    assert fetched == ({} if is_gated else {path.name: path.read_bytes() for path in tiny_model.iterdir()})
