import jax
import numpy as np
import pytest

from jaxbandits.policies.estimators.taste_prior import find_clusters
from jaxbandits.worlds.catalogue import build_catalogue

RANDOM = np.random.default_rng(0)
NOISE, CENTRES = RANDOM.normal(size=(2, 700, 6))
CATALOGUES = {
    "round": (NOISE, 0),
    "stretched": (NOISE * np.geomspace(0.1, 10, 6), 0),
    "one-hot": (np.eye(6)[RANDOM.integers(6, size=700)] * [1, 1, 1, 1, 1, 0], 0),
    "blank": (0 * NOISE, 0),
    "few": (NOISE[:3], 0),
    "clustered": (CENTRES[RANDOM.integers(11, size=700)] + NOISE / 20, 0.6),
}


@pytest.mark.parametrize("name", CATALOGUES)
def test_only_true_clusters_get_a_share_of_the_prior(name):
    arms, share = CATALOGUES[name]
    clusters = jax.jit(find_clusters)(build_catalogue(arms, None), 0.6)
    assert clusters.share == pytest.approx(share, abs=1e-6)
    assert np.isfinite(clusters.centres).all() and np.isfinite(clusters.log_weights).all()
