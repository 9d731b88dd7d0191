"""Triangular whiteners, against the inverse Cholesky factor in float64."""

import jax
import numpy as np
import pytest

from jaxbandits.numerics import gram, triangular

pytestmark = pytest.mark.usefixtures("full_precision")


@pytest.mark.parametrize("dimension", [1, 6, 18])
def test_added_rows_give_the_inverse_cholesky_factor_and_its_products(dimension):
    rng = np.random.default_rng(dimension)
    rows, vectors = rng.normal(size=(2, dimension)), rng.normal(size=(3, dimension))
    before = np.cov(rng.normal(size=(dimension, 40))) + np.eye(dimension)

    @jax.jit
    def both(before, rows, vectors):
        whitener = triangular.add_rows(gram.whitener_of(before), rows)
        return whitener, triangular.inner_products(vectors, whitener)

    whitener, products = both(before, rows, vectors)
    after = before + rows.T @ rows
    np.testing.assert_allclose(whitener, np.linalg.inv(np.linalg.cholesky(after)), atol=1e-6)
    assert not np.triu(whitener, 1).any()
    np.testing.assert_allclose(products, vectors @ np.linalg.solve(after, vectors.T), atol=1e-5)


def test_widths_do_not_drift_on_large_and_nearly_collinear_features():
    rng = np.random.default_rng(0)
    rows = (100 * rng.normal(size=(50_000, 1)) + rng.normal(size=(50_000, 5)) / 10).astype(np.float32)

    def add(whitener, row):
        return triangular.add_rows(whitener, row[None]), None

    whitener = np.asarray(jax.lax.scan(add, np.eye(5, dtype=np.float32), rows)[0], float)
    matrix = np.eye(5) + rows.T.astype(float) @ rows
    # All of these are 1 if, and only if, every width is right.
    np.testing.assert_allclose(np.linalg.eigvalsh(whitener @ matrix @ whitener.T) ** 0.5, 1, rtol=0.01)
