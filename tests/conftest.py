import os
from pathlib import Path

import hypothesis
import jax
import pytest

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=60, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("JAXBANDITS_DATA")
    if not folder:
        pytest.skip("JAXBANDITS_DATA does not name a folder of public data sets")
    return Path(folder)
