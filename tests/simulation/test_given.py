"""What a policy was given: which value wins, that every job agrees, and that copies remember it."""

import copy
import pickle

import jax
import jax.numpy as jnp
import optax
import pytest

import jaxbandits
from jaxbandits import Action, Context, Feedback, InputError, Offer, make_environment, make_policy
from jaxbandits.core.settings import Point, defaults_of, grid_of
from jaxbandits.logs.evaluate.planning import plan_evaluation
from jaxbandits.policies.duel.conduel import conduel
from jaxbandits.policies.estimators.maximum_likelihood import FitState, MaximumLikelihood
from jaxbandits.policies.estimators.sharing import CrowdState
from jaxbandits.policies.registry import POLICIES
from jaxbandits.studies.families import WORLD_SETTINGS
from jaxbandits.studies.files import study_with
from jaxbandits.studies.planning import plan_named
from tests.studies.user_things import Leader

SIZES = {"arm_count": 30, "key_term_count": 6, "dimension": 3, "pool_size": 5}
COPIES = {
    "pickle": lambda policy: pickle.loads(pickle.dumps(policy)),
    "deepcopy": copy.deepcopy,
    "jit": jax.jit(lambda policy: policy),
    "tree_map": lambda policy: jax.tree.map(jnp.asarray, policy),
    "times one": lambda policy: jax.tree.map(lambda number: number * 1.0, policy),
}


def jobs_of(policies, study="duel-synthetic", **settings):
    return plan_named(study, policies=policies, users=2, horizon=9, settings=SIZES | settings).jobs


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_keeps_what_was_given_and_its_defaults_still_give_way(how):
    defaults = make_policy("voi").numbers
    assert defaults["resemblance"] != float(jnp.float32(defaults["resemblance"]))
    policy = make_policy("voi", regularization=defaults["regularization"], refit_every=4)
    copied = COPIES[how](policy)
    assert set(copied.given) == {"regularization", "refit_every"}
    job, _ = jobs_of([copied, "voi"], regularization=9, resemblance=0.25)
    assert (job.settings["regularization"], job.settings["resemblance"]) == (defaults["regularization"], 0.25)
    assert jobs_of([copied])[0].key == jobs_of([policy])[0].key


def test_a_number_that_an_optimiser_moved_counts_as_given():
    policy, optimizer = make_policy("conduel"), optax.sgd(0.5)
    gradient = jax.grad(lambda policy: policy.numbers["exploration"])(policy)
    moved = optax.apply_updates(policy, optimizer.update(gradient, optimizer.init(policy))[0])
    job, _ = jobs_of([moved, "maxinp"], exploration=7, regularization=9)
    assert (job.settings["exploration"], job.settings["regularization"]) == (1.0, 9)


def test_policies_that_were_given_the_same_keys_stack_even_at_a_default():
    policies = [make_policy("conduel", exploration=alpha) for alpha in (0.5, 1.5, 3)]
    stacked = jax.tree.map(lambda *numbers: jnp.array(numbers), *policies)
    assert stacked.given["exploration"] == [0.5, 1.5, 3]


def test_no_setting_of_a_world_is_a_number_of_a_policy():
    """Under `jit` a policy's numbers all count as its own, so a world could not set one."""
    for build in POLICIES.values():
        assert not [
            key for key, x in defaults_of(build).items() if key in WORLD_SETTINGS and type(x) is float
        ]


@pytest.mark.thorough
def test_run_and_evaluate_resolve_settings_alike():
    policies = {
        "name": "linucb",
        "object": make_policy("linucb", exploration=9.0),
        "class": Leader,
        "instance": Leader(learning_rate=9.0),
    }
    for values, of_instance in (([0.5], [9]), ([0.5, 2], [0.5, 2])):
        settings = {"exploration": values, "learning_rate": values}
        expected = {"name": values, "object": [9], "class": values, "instance": of_instance}
        for planned in (jobs_of(policies, **settings), plan_evaluation(policies, settings).trials):
            found = {label: [] for label in policies}
            for job in planned:
                found[job.name].append(job.settings.get("learning_rate") or job.settings["exploration"])
            assert found == expected


def test_each_row_of_the_manuals_table_wins_over_the_one_before(tmp_path):
    def links(file, policy="maxinp", **changes):
        (tmp_path / "study.toml").write_text(f'policies = ["maxinp"]\nhorizon = 9\n{file}')
        study = study_with(tmp_path / "study.toml", {"policies": [policy], **changes})
        (values,) = grid_of(study.settings_of("maxinp"))
        return study.policy("maxinp").build(Point(values)).estimator.likelihood.link

    def world(link):
        return make_environment("duel-synthetic", users=1, link=link, **SIZES)

    shared, own = '[settings]\nlink = "{}"\n'.format, '[settings.maxinp]\nlink = "{}"\n'.format
    plain = make_environment("duel-synthetic", users=1, **SIZES)
    assert links("", environment=plain) == "sigmoid"
    assert links(shared("linear"), environment=plain) == "linear"
    assert links(shared("linear"), environment=world("sigmoid")) == "sigmoid"
    assert links(own("linear"), environment=world("sigmoid")) == "linear"
    assert links(own("linear"), environment=plain, settings={"link": "sigmoid"}) == "sigmoid"
    both = {"link": "sigmoid", "maxinp": {"link": "linear"}}
    assert links("", environment=plain, settings=both) == "linear"
    made = make_policy("maxinp", link="linear")
    assert links("", made, environment=plain, settings={"link": "sigmoid"}) == "linear"


def test_conduel_is_the_papers_until_it_meets_a_crowd():
    assert POLICIES["conduel"] is conduel
    (alone,) = jobs_of(["conduel"])
    assert type(alone.policy.estimator) is MaximumLikelihood and "sharing" not in alone.settings
    default, own, pooled = jobs_of(
        {"a": "conduel", "b": make_policy("conduel", sharing="none"), "c": "conduel"},
        "duel-crowd",
        c={"sharing": "pooled"},
    )
    assert (default.policy.estimator.sharing, own.policy.estimator.sharing) == ("cautious", "none")
    assert type(pooled.policy.estimator) is MaximumLikelihood


@pytest.mark.parametrize(("sharing", "kind"), [(None, CrowdState), ("pooled", FitState)])
def test_a_users_own_loop_serves_a_crowd_as_sharing_says(sharing, kind):
    policy = make_policy("conduel", sharing=sharing)
    setup = make_environment("duel-crowd", users=4, **SIZES).setup

    def visit(key):
        context = Context(setup, Offer(None, setup.catalogue.arms[:5], visit=(jnp.int32(2), None)), 1, 0)
        state = policy.update(
            policy.init(key, setup, 8), context, Action.showing([0, 1], "pair"), Feedback(0)
        )
        return state.state, policy.select(key, state, context), policy.diagnostics(state)

    state, _, diagnostics = jax.eval_shape(visit, jax.random.key(0))
    assert type(state) is kind and list(diagnostics) == ["unconverged_fits"]


@pytest.mark.thorough
def test_simulate_refuses_a_run_that_cannot_fit_as_run_does():
    settings = SIZES | {"dimension": 200, "discount": 0.9}
    with pytest.raises(InputError, match="conduel: one run needs about") as by_run:
        jaxbandits.run("duel-synthetic", policies=["conduel"], users=1, horizon=10**7 // 2, settings=settings)
    world = make_environment("duel-synthetic", users=1, **SIZES | {"dimension": 200})
    with pytest.raises(InputError) as by_simulate:
        jaxbandits.simulate(make_policy("conduel", discount=0.9), world, horizon=10**7 // 2)
    assert str(by_simulate.value) == str(by_run.value)
