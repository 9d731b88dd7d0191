"""The online unified bandit against NumPy, in float64 and with the same draws."""

import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import expit

import jaxbandits
from benchmarks.hlo import Program
from benchmarks.measuring import compiled
from benchmarks.population import cuda_population
from jaxbandits._xla import quick_jit
from jaxbandits.core.protocols import refitter
from jaxbandits.core.records import Action, Context, Feedback, Offer, Population
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.engine import rollout
from jaxbandits.policies.registry import REWARD_POLICIES
from jaxbandits.policies.reward.unified import Visit, unified_bandit
from jaxbandits.unified.dual import SOLVERS
from jaxbandits.unified.losses import LOGISTIC, SQUARED
from jaxbandits.unified.online import OnlineTerm, with_row
from jaxbandits.unified.terms import Term
from jaxbandits.worlds.population import visitors
from tests import primal
from tests.helpers import play
from tests.primal import CONTEXT, FEATURES, ITEMS, USERS
from tests.reference import Draws, best_of

SEED = 3


def played(policy, rounds):
    """The policy's outcomes, and the truth and visits that it met."""
    noise = 0.5 if policy.model.loss is SQUARED else None
    world = visitors(USERS, noise, item_count=ITEMS, context_dimension=CONTEXT, dimension=FEATURES)
    states, outcomes = play(policy, world, np.zeros(rounds, int), SEED, [0])
    assert not states.unconverged_fits.any()

    def met():
        visit = jax.vmap(lambda t: world.draw(stream_key(Stream.OFFER, SEED, count=t)))
        return world.init(stream_key(Stream.TRUTH, SEED), 0), visit(np.arange(1, rounds + 1))

    truth, visits = quick_jit(met)()  # compiled as the play was, since a normal draw's last bit depends on it
    first = SimpleNamespace(**jax.tree.map(lambda leaf: leaf[0], vars(outcomes)))
    return first, *jax.device_get((truth, visits))


def rankings(rounds):
    return (Draws(SEED, 0)(Stream.SELECT, t + 1, "ranking", ITEMS) for t in range(rounds))


@pytest.mark.thorough
@pytest.mark.usefixtures("float64")
def test_short_plays_the_arms_of_linucb_without_a_solve():
    policy = unified_bandit("short", refit_every=1)
    assert not refitter(policy) and not refitter(unified_bandit("short"))
    outcomes, _, (_, contexts) = played(policy, 300)
    grams, sums = np.tile(np.eye(CONTEXT), (ITEMS, 1, 1)), np.zeros((ITEMS, CONTEXT))
    for t, (x, ranking) in enumerate(zip(contexts, rankings(300), strict=True)):
        solved = np.linalg.inv(grams) @ x
        arm = best_of((solved * sums).sum(1) + 2.36 * np.sqrt(solved @ x), ranking)
        assert outcomes.action.index[t, 0] == arm
        grams[arm] += np.outer(x, x)
        sums[arm] += outcomes.feedback.reward[t] * x


CASES = [
    ("combined", "squared", "score", "doubling"),
    ("combined", "logistic", "score", "doubling"),
    ("long-avg", "squared", "score", "doubling"),
    ("combined", "squared", "score", 35),
    ("short-avg", "logistic", "score", 35),
    ("long-avg", "logistic", "printed", 35),
    ("long", "squared", "score", 1),
]


def test_every_policy_has_a_reference():
    assert {"short", *(case[0] for case in CASES)} == set(REWARD_POLICIES)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(("model", "loss", "bonus", "every"), CASES)
@pytest.mark.slow("combined-squared-score-doubling")
def test_row_steps_and_solves_play_the_arms_of_the_primal(model, loss, bonus, every):
    rounds = 100 if every == 1 else 300
    intercept = "penalized" if model in ("combined", "long") else "none"
    options = {"loss": loss, "bonus": bonus, "intercept": intercept, "item_ridge": 0.7, "user_ridge": 1.9}
    outcomes, truth, (users, contexts) = played(
        unified_bandit(model, refit_every=every, tolerance=1e-10, **options), rounds
    )
    ridges = dict.fromkeys(primal.RIDGES, 0.7) | {"user_ridge": 1.9}
    arms, z = outcomes.action.index[:, 0], truth.item_features
    log = primal.Log(arms, users, contexts, z[arms], outcomes.feedback.reward)

    def blocks(log):
        return primal.design(log, model, intercept, ridges)

    def matrix(log):
        return np.hstack([columns for columns, _ in blocks(log).values()])

    def bend(scores):
        return np.ones_like(scores) if loss == "squared" else expit(scores) * expit(-scores)

    rows = matrix(log)
    penalty = np.concatenate([np.full(columns.shape[1], ridge) for columns, ridge in blocks(log).values()])
    # The widths ignore cross terms, except between an item's weights and its intercept.
    term = np.concatenate(
        [[name.replace("bias", "theta")] * c.shape[1] for name, (c, _) in blocks(log).items()]
    )
    weights, h = np.zeros(len(penalty)), np.zeros(rounds)
    for t, ranking in enumerate(rankings(rounds)):
        offer = matrix(primal.Log(np.arange(ITEMS), users[[t] * ITEMS], contexts[[t] * ITEMS], z, None))
        gram = (rows.T * h @ rows) * (term[:, None] == term) + np.diag(penalty)
        y, reach = offer @ weights, 2.36 * np.sqrt((offer * np.linalg.solve(gram, offer.T).T).sum(1))
        assert arms[t] == best_of(
            y + (reach if bonus == "score" else expit(y + reach) - expit(y - reach)), ranking
        )
        h[t] = bend(y[arms[t]])
        if every == "doubling":
            pull, reward, score = np.linalg.solve(gram, rows[t]), log.rewards[t], y[arms[t]]
            miss = reward - score if loss == "squared" else reward * expit(-reward * score)
            step = miss * pull / (1 + h[t] * rows[t] @ pull)
            weights += step if loss == "squared" else step * min(1, 2 / abs(rows[t] @ step))
        if t + 1 in (2 ** np.arange(9) if every == "doubling" else range(every, rounds + 1, every)):
            fit = primal.solve(
                primal.Log(*(column[: t + 1] for column in log)), model, loss, intercept, ridges
            )
            weights = np.concatenate([fit[name] for name in blocks(log)])
            h[: t + 1] = bend(fit["scores"])

    scores = contexts @ truth.theta.T + truth.beta[users] @ z.T + truth.bias
    expected = scores if loss == "squared" else 2 * expit(scores) - 1
    earned = expected[np.arange(rounds), arms]
    np.testing.assert_allclose(outcomes.regrets["regret"], expected.max(1) - earned, atol=1e-12)
    noise = log.rewards - earned
    assert abs(noise.mean()) < 3 * noise.std() / np.sqrt(rounds)
    assert abs(noise.std() - 0.5) < 0.1 if loss == "squared" else set(log.rewards) == {-1, 1}


@pytest.mark.parametrize("ridge", [1e-4, 1.0])
def test_a_logistic_step_raises_the_rows_likelihood_and_moves_its_logit_by_at_most_two(ridge):
    rng = np.random.default_rng(0)
    weights, x = 3 * rng.normal(size=(2, 200, 1, CONTEXT))
    rewards = rng.choice([-1.0, 1.0], 200)

    def stepped(weights, x, reward):
        blocks = {"item": OnlineTerm(weights, jnp.eye(CONTEXT)[None] / np.sqrt(ridge))}
        return with_row(blocks, {"item": Term(x, np.zeros(1, int), 1)}, reward, LOGISTIC, True)[
            "item"
        ].weights

    gains = rewards * ((quick_jit(jax.vmap(stepped))(weights, x, rewards) - weights) * x).sum((1, 2))
    assert gains.min() > -1e-4 and gains.max() == pytest.approx(2, abs=1e-3)


@jax.jit
def learnt(policy, log):
    """The state after the log's rows, before and after a refit."""
    rows, setup = Visit(*log), Population(ITEMS, USERS, log.contexts.shape[1], log.item_features.shape[1])

    def update(state, row):
        features = jnp.tile(row.item_features, (ITEMS, 1))
        context = Context(setup, Offer(jnp.arange(ITEMS), features, visit=(row.user, row.context)), 1, 0)
        return policy.update(state, context, Action.showing(row.item[None], "click"), Feedback(0, row.reward))

    start = policy.init(jax.random.key(0), setup, len(rows.item))
    before, _ = jax.lax.scan(lambda state, row: (update(state, row), None), start, rows)
    return before, policy.refit(before, rows, jnp.int32(len(rows.item)), setup)


def errors_of(states, log, loss):
    """For each state of `combined`, how far its objective is above the least, and its scores' error."""
    ridges = dict.fromkeys(primal.RIDGES, 1.0)
    matrix = np.hstack([columns for columns, _ in primal.design(log, "combined", "penalized").values()])
    best = primal.solve(log, "combined", loss, "penalized", ridges)

    def objective(*parts):
        y = matrix @ (weights := np.concatenate(parts, axis=None, dtype=float))
        losses = (y - log.rewards) ** 2 / 2 if loss == "squared" else np.logaddexp(0, -y * log.rewards)
        return np.array([losses.sum() + weights @ weights / 2, np.sqrt(np.mean((y - best["scores"]) ** 2))])

    least = objective(best["theta"], best["beta"], best["bias"])
    weights = [(state.blocks["item"].weights, state.blocks["user"].weights) for state in states]
    return np.array([objective(item[:, :-1], user, item[:, -1]) - least for item, user in weights]).T


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("loss", "solver"), [("squared", None), ("squared", "conjugate-residuals"), ("logistic", "nesterov")]
)
def test_with_contexts_in_the_hundreds_a_refit_never_adopts_worse_weights(loss, solver):
    log = primal.random_log(loss, size=1024)
    log = log._replace(contexts=300 + 100 * log.contexts)
    states = learnt(unified_bandit("combined", loss=loss, solver=solver), log)
    (before, after), (_, error) = errors_of(states, log, loss)
    assert after <= before
    # In float32 the dual alone cannot converge here, and must say so.
    assert states[1].unconverged_fits == (solver is not None)
    assert solver or error < 1e-3


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.slow
def test_a_refit_on_a_long_ab_test_converges_in_float32(loss, long_solves):
    rng, ones = np.random.default_rng(0), np.ones((2**16, 1))
    items = rng.integers(2, size=len(ones))
    rewards = np.where(rng.random(len(ones)) < 0.18 + 0.01 * items, 1.0, 0.0 if loss == "squared" else -1.0)
    log = primal.Log(items, 0 * items, ones, np.eye(2)[items], rewards)
    _, state = learnt(unified_bandit("combined", loss=loss), log)
    assert not state.unconverged_fits and errors_of([state], log, loss)[1] < 1e-4


@pytest.mark.parametrize("solver", [None, *SOLVERS])
@pytest.mark.thorough
def test_each_solver_refits_to_the_primal_within_its_gap(solver):
    log = primal.random_log(size=1024)
    states = learnt(unified_bandit("combined", solver=solver), log)
    (before, after), (_, error) = errors_of(states, log, "squared")
    assert not states[1].unconverged_fits and error < 1e-3 * np.sqrt(np.mean(log.rewards**2))
    assert after <= states[1].gap + 1e-8 < before / 1000


def test_an_item_that_is_not_on_offer_is_not_played():
    policy, setup, key = unified_bandit("combined"), Population(3, 1, 1, 1), jax.random.key(0)

    def choice(mask):
        offer = Offer(jnp.arange(3), jnp.array([[1.0], [3.0], [2.0]]), visit=(0, jnp.ones(1)), mask=mask)
        return policy.select(key, policy.init(key, setup, 1), Context(setup, offer, 1, 0)).index[0]

    masks = np.array([[True, True, True], [True, False, True]])
    assert quick_jit(jax.vmap(choice))(masks).tolist() == [1, 2]


@pytest.mark.slow
@pytest.mark.parametrize("seeds", [1, 4])
def test_under_xla_a_round_does_not_copy_the_history(seeds, monkeypatch):
    monkeypatch.setenv("JAXBANDITS_COMPILER", "xla")

    def written(horizon):
        simulation = compiled("unified-synthetic", "combined", seeds=seeds, horizon=horizon)
        chunk = simulation.compile(jax.devices()[0]).programs[rollout.play_chunk]
        return [part["bytes"] for part in Program(chunk.executable.as_text()).round()]

    assert written(40_000) == pytest.approx(written(10_000), rel=0.01)


def test_the_study_counts_a_seed_as_a_run():
    settings = {"context_bandwidth": 2, "kernel_features": 8}
    results = jaxbandits.run(
        "unified-synthetic", policies=["short"], users=4, seeds=3, horizon=120, settings=settings
    )
    summary, regrets = results.summary.iloc[0], results.runs["regret"]
    assert (summary["runs"], results.manifest["users"], results.notes) == (3, 4, ())
    np.testing.assert_allclose([summary["regret"], summary["regret_se"]], [regrets.mean(), regrets.sem()])


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_at_the_papers_scale_a_round_on_an_h100_does_not_grow_with_the_horizon():
    short, long = cuda_population()
    for name in ("kernels", "waits", "written_mb", "between_stretches_mb"):
        assert long[name] == pytest.approx(short[name], rel=0.01), name
    assert long["waits"] == 1
