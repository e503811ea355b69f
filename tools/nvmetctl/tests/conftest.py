# SPDX-License-Identifier: GPL-2.0
import pytest
from tests.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    return Rig(tmp_path, monkeypatch)
