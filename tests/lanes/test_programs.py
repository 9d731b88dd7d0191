"""Random programs with loops, branches and updates in place, against XLA. And the ways to call a kernel."""

import copy
import pickle
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks.measuring import Memory
from jaxbandits import lanes
from jaxbandits.lanes import allocation, control, translating
from jaxbandits.runtime.executor import Executor
from jaxbandits.studies.execution.batches import Batch
from jaxbandits.studies.execution.blocks import Block
from jaxbandits.studies.execution.simulation import Simulation
from jaxbandits.studies.planning import plan_named
from tests.helpers import has_lanes
from tests.lanes.playing import RUNS, TARGETS, arguments_for, assert_agrees, by_xla, in_lanes, kernel_of

SHAPES = [(6, 6), (6, 6), (6,), (6,), (3,), (), ()]
LENGTHS = [1, 2, 4, 5, 8, 11, 16, 17, 33]  # around those at which the loops change


def statement(rng, depth):
    """A random function from a state to a state. It moves, compares and counts, so nothing is rounded."""
    a, b = rng.sample([0, 1], 2)
    u, v = rng.sample([2, 3], 2)
    i, j = rng.sample([5, 6], 2)

    def index(x):
        return x.astype(int)

    simple = [
        lambda s: {a: s[b], b: s[a]},
        lambda s: {a: s[b]},
        lambda s: {a: s[a].T},
        lambda s: {a: jnp.minimum(s[a], s[b] + 1), b: s[a][::-1]},
        lambda s: {a: s[a].at[index(s[i])].set(s[u]), v: s[a][2]},
        lambda s: {a: s[a].at[index(s[u]), index(s[v])].max(s[i])},
        lambda s: {a: lax.dynamic_update_slice(s[a], s[a][:2, :3], (index(s[i]), index(s[j])))},
        lambda s: {a: s[a].at[1].set(s[a][:, 1]), b: s[a]},
        lambda s: {a: jnp.where(s[u][:, None] > s[v], s[a], s[i])},
        lambda s: {u: s[a].max(0), v: s[u][::-1]},
        lambda s: {u: s[a][index(s[i])], v: jnp.roll(s[v], 1) - 1},
        lambda s: {u: s[u].at[index(s[4])].set(s[i], mode="clip")},
        lambda s: {u: jnp.sort(s[v]), 4: s[u][1:4]},
        lambda s: {4: s[4].at[index(s[i])].set(s[j]), j: s[4][index(s[j])]},
        lambda s: {i: s[u].argmax().astype(s[i].dtype), j: s[i]},
        lambda s: {i: (s[a] > s[j]).sum().astype(s[i].dtype) % 7},
    ]
    kind = rng.choice(["simple"] * 5 + ["cond", "switch", "while", "fori", "scan"] * (depth > 0))
    if kind == "simple":
        changes = rng.choice(simple)
        return lambda s: [changes(s).get(place, x) for place, x in enumerate(s)]
    first, second, passes = program(rng, depth - 1), program(rng, depth - 1), rng.randrange(4)
    if kind == "cond":
        return lambda s: lax.cond(s[i] > s[u][0], first, second if passes else lambda same: same, s)
    if kind == "switch":
        return lambda s: lax.switch(index(s[i]), [first, lambda same: same, second], s)
    if kind == "fori":
        return lambda s: lax.fori_loop(0, index(s[i]) % 3, lambda _, t: first(t), s)
    if kind == "scan":

        def scanned(s):
            last, rows = lax.scan(lambda t, row: (first([*t[:2], row, *t[3:]]), t[v]), s, s[a])
            return [rows, *last[1:]]

        return scanned

    def looped(s):
        def body(carry):  # it also reads the state from before the loop
            count, t = carry
            return count + 1, first([*t[:3], jnp.maximum(t[3], s[a][count]), *t[4:]])

        # For some runs this test turns true again after it was false.
        count, last = lax.while_loop(lambda c: (c[0] != index(c[1][i]) % 4) & (c[0] < 4), body, (0, s))
        return [*last[:-1], count.astype(s[0].dtype)]

    return looped


def program(rng, depth):
    statements = [statement(rng, depth) for _ in range(rng.randint(1, 3) + 2 * (depth == 2))]

    def play(state):
        for step in statements:
            state = step(list(state))
        return list(state)

    return play


def check_random_program(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    play, chance = program(rng, depth=2), rng.choice([0, 0.2, 0.5, 1])
    dtype, varies = rng.choice(["f4", "f8", "i4"]), [rng.random() < chance for _ in SHAPES]
    arguments = arguments_for(numbers, [(shape, dtype) for shape in SHAPES], varies, wild=rng.random() < 0.5)
    with jax.enable_x64(dtype == "f8"):
        assert_agrees(lambda *state: play(state), arguments, varies, rng.choice(list(TARGETS.values())))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.thorough("1", "2", "4")
def test_a_random_program_agrees_with_xla(seed):
    check_random_program(seed)


@pytest.mark.thorough
@pytest.mark.parametrize("first", range(100, 160, 20))
def test_more_random_programs_agree_with_xla(first):
    for seed in range(first, first + 20):
        check_random_program(seed)


def array_operation(rng, x, other):
    """Something made of x and the small `other`, whose loops depend on their shapes. All is in integers."""
    axis, rank = rng.randrange(x.ndim), x.ndim
    axes = tuple(rng.sample(range(rank), rng.randint(1, rank)))
    picks = jnp.resize(other, rng.choice([1, 3, 9, 18]))
    matrix = jnp.resize(other, (x.shape[axis], rng.choice(LENGTHS)))
    pads = [(rng.randint(-(n > 2), 2), rng.randint(-(n > 2), 2), rng.randrange(2)) for n in x.shape]
    window = [rng.randint(1, n) for n in x.shape]
    starts = list(jnp.resize(other, rank))
    along = (slice(None),) * axis
    return rng.choice(
        [
            lambda: x.sum(axes, keepdims=True) - x,
            lambda: (x * 3 % 7).max(axes, keepdims=True),
            lambda: (x.astype(float) - 1).min(axes, keepdims=True).astype(x.dtype),
            lambda: x.argmax(axis, keepdims=True).astype(x.dtype),
            lambda: jnp.tensordot(x, matrix, (axis, 0)),
            lambda: jnp.tensordot(matrix + 1, x, (0, axis)),
            lambda: x.transpose(rng.sample(range(rank), rank)) + 1,
            lambda: x.reshape(x.shape[::-1]),
            lambda: jnp.flip(x, axes) + x,
            lambda: lax.pad(x, other[0], pads),
            lambda: jnp.concatenate([x + 1, x[(*along, slice(None, None, 2))], x], axis),
            lambda: jnp.cumsum(x, axis),
            lambda: jnp.sort(x, axis),
            lambda: jnp.take(x, picks, axis, mode="clip"),
            lambda: x.at[(*along, picks)].add(1),
            lambda: lax.dynamic_slice(x, starts, window),
            lambda: lax.dynamic_update_slice(x, lax.slice(x, [0] * rank, window) + 1, starts),
        ]
    )()


def check_random_shapes(seed):
    def function(x, other):
        rng, results = random.Random(seed), []
        for _ in range(8):
            results.append(array_operation(rng, x, other) % 101)
            x = results[-1] if results[-1].size < 3000 else x
        return results[1::2]

    rng = random.Random(-seed)
    shape, varies = tuple(rng.choices(LENGTHS, k=rng.randint(1, 3))), rng.choices([True, False], k=2)
    arguments = arguments_for(np.random.default_rng(seed), [(shape, "i4"), ((7,), "i4")], varies, wild=False)
    assert_agrees(function, arguments, varies, rng.choice(list(TARGETS.values())))


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(16))
def test_operations_on_random_shapes_agree_with_xla(seed):
    check_random_shapes(seed)


def test_a_run_outside_a_branch_cannot_keep_its_loop_going():
    def halvings(x):
        def count(x):
            return lax.while_loop(lambda c: c[0] != 1, lambda c: (c[0] // 2, c[1] + 1), (x, 0))[1]

        return lax.cond(x > 0, count, lambda x: -1, x)  # from 0 or below, the loop would never end

    assert_agrees(halvings, [np.arange(-3, RUNS - 3, dtype=np.int32)], [True])


def shared_draws(seed, own):
    """Each pass sorts numbers that all runs of a seed share."""

    def take(total, count):
        shared = jnp.sort((jnp.arange(150) * (seed + 3) + count) ** 2 % 101)
        return total + shared[own + count], total

    return lax.scan(take, 0, jnp.arange(9))


@pytest.mark.thorough
@pytest.mark.parametrize("tape_bytes", [2**20, 2000])
@pytest.mark.parametrize("threads", [1, 2])
def test_later_groups_recall_the_shared_work_of_their_own_seed(tape_bytes, threads, monkeypatch):
    """The shorter tape holds only three of the nine passes."""
    monkeypatch.setattr(control, "TAPE_BYTES", tape_bytes)
    seeds, own, sources = np.arange(3, dtype=np.int32), np.arange(40, dtype=np.int32), []
    monkeypatch.setattr(
        lanes, "translate", lambda *x: sources.append(translating.translate(*x)) or sources[-1]
    )
    kernel = kernel_of(shared_draws, [seeds[0], own], [False, True])
    layout = lanes.Layout((3, 40), (False, True), kernel.signature.width)
    found = kernel(layout, [layout.pack(seeds, (True, False)), layout.pack(own, (False, True))], threads)
    expected = jax.vmap(jax.vmap(shared_draws, (None, 0)), (0, None))(seeds, own)
    assert sources[0].text.count("%recalls") == 2  # the parameter, and one use
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "in_lanes", [(True, True, True), (False, True, False), (True, False, True), (False,) * 3]
)
@pytest.mark.parametrize("distinct", [None, (2, 3, 5)])
def test_any_layout_gives_what_nested_vmaps_give(in_lanes, distinct):
    def function(a, b, c):
        return a * 100 + b[::-1] * 10 + c, a > c

    rng, axes = np.random.default_rng(0), [(True, False, False), (False, True, True), (False, False, False)]
    a, b, c = (rng.integers(9, size=shape, dtype=np.int32) for shape in [(3,), (7, 5, 6), ()])
    layout = lanes.Layout((3, 7, 5), in_lanes, TARGETS["host"].width, distinct)
    if distinct:
        a[2:], b[3:] = a[1], b[2]
        assert layout.groups < lanes.Layout(layout.sizes, in_lanes, layout.width).groups or in_lanes[0]
        assert len(np.unique(layout.members)) == 30
    shapes = [jax.ShapeDtypeStruct(shape, np.int32) for shape in [(), (6,), ()]]
    kernel = lanes.compile_lanes(function, shapes, [layout.varies(has) for has in axes], TARGETS["host"])
    totals, is_larger = kernel(layout, [layout.pack(x, has) for x, has in zip((a, b, c), axes, strict=True)])
    np.testing.assert_array_equal(totals, a[:, None, None, None] * 100 + b[..., ::-1] * 10 + c)
    np.testing.assert_array_equal(is_larger, np.broadcast_to((a > c)[:, None, None], (3, 7, 5)), strict=True)


def test_only_a_donated_argument_is_overwritten_and_a_kernel_survives_pickling():
    def function(history, other, place):
        earlier = history[:10]
        return history.at[place].set(1), other.at[place].set(2), earlier

    arguments = [np.zeros((RUNS, 50), np.float32), np.zeros((RUNS, 50), np.float32), np.int32(0)]
    varies, layout = [True, True, False], lanes.Layout((RUNS,), (True,), TARGETS["host"].width)
    kernel = kernel_of(function, arguments, varies, donated=[0])
    packed = [layout.pack(x, (own,)) for x, own in zip(arguments, varies, strict=True)]
    found = pickle.loads(pickle.dumps(kernel))(layout, packed)
    for ours, theirs in zip(found, by_xla(function, arguments, varies), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert found[0].data is packed[0].data and not np.asarray(packed[1]).any()


@pytest.mark.parametrize("places", [[], [1, 4], range(6)])
def test_entries_are_taken_without_unpacking(places):
    values, places = np.arange(RUNS * 30, dtype=np.int32).reshape(RUNS, 2, 3, 5), np.array(places, int)
    packed = lanes.Layout((RUNS,), (True,), 16).pack(values, (True,))
    np.testing.assert_array_equal(packed.take(places, axes=2), values.reshape(RUNS, 6, 5)[:, places])


@pytest.mark.skipif(not has_lanes(), reason="studies do not play in lanes on this machine")
def test_a_block_at_the_edge_plays_no_padding_and_resumes_from_its_checkpoint(monkeypatch):
    monkeypatch.delenv("JAXBANDITS_COMPILER", raising=False)
    sizes = {"users": 19, "seeds": 3, "horizon": 600, "settings": {"dimension": 2, "pool_size": 5}}
    batch = Batch(plan_named("duel-synthetic", policies=["linucb"], **sizes).jobs)
    simulation, device, saved = Simulation(batch, (2, 19)), jax.local_devices()[0], []
    whole, edge = Block(range(1, 3), range(19), (2, 19)), Block(range(2, 3), range(19), (2, 19))

    class Resuming(Memory):
        checkpoint_seconds = 0

        def checkpoint(self, block, played):
            saved.append(copy.deepcopy(played))

        def recall(self, block, states):
            return saved.pop() if saved else None

    expected, first, resumed = Memory(batch), Resuming(batch), Resuming(batch)
    simulation.play(whole, device, expected, Executor())
    layouts, call = [], lanes.Kernel.__call__
    monkeypatch.setattr(lanes.Kernel, "__call__", lambda *x: layouts.append(x[1]) or call(*x))
    for kept in (first, resumed):
        simulation.play(edge, device, kept, Executor())
        np.testing.assert_array_equal(kept.curves[2], expected.curves[2])
    assert not saved and {len(np.unique(layout.members)) for layout in layouts} == {19}


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    shape, dtype = (3, 20_001), np.dtype(np.float32)
    view = allocation.empty(shape, dtype)[1:].T
    address = view.ctypes.data - 4 * shape[1]
    other = allocation.empty(shape, dtype)
    assert not np.shares_memory(view, other) and address % 64 == 0
    del view
    assert allocation.empty(shape, dtype).ctypes.data == address


@pytest.mark.parametrize("size", [3, 5, 11])
@pytest.mark.parametrize("target", TARGETS)
def test_products_of_an_array_with_itself_agree_with_xla(size, target):
    """Only some are symmetric, and only some transpositions can be left out."""

    def function(x):
        y, z = x[:, :, :size] + 1, x.transpose(2, 0, 1)
        kinds = "bij,bik->bjk", "bij,bkj->bik", "bij,cij->bc", "bij,bjk->bik", "bij,bkl->bijkl"
        moved = jnp.einsum("jbi,cik->jbck", z, x), jnp.einsum("jbi,bik->bjk", z, x + 1), y[0].T @ y[1].T
        return *(jnp.einsum(kind, y, y) for kind in kinds), y[0].T @ y[0], *moved

    arguments = arguments_for(np.random.default_rng(size), [((2, size, 12), "i4")], [True], wild=False)
    assert_agrees(function, arguments, [True], TARGETS[target])


@pytest.mark.parametrize("varies", [(True, True), (True, False), (False, False)])
def test_a_carry_is_updated_in_place_only_when_its_old_value_is_done_with(varies):
    def function(x, passes):
        def body(_, carry):
            a, b, c = carry
            new_a, new_b, new_c = a * 3 - 1, b * 2 - a.sum(), c * 2 - c.T
            return new_a, new_b - new_b.max() + b, new_c + new_c.min() + new_a.max(0)

        return lax.fori_loop(0, passes % 4, body, (x, x + 1, x.T * 2))

    arguments = arguments_for(np.random.default_rng(0), [((5, 5), "i4"), ((), "i4")], varies, wild=False)
    assert_agrees(function, arguments, varies)


@pytest.mark.thorough
def test_large_scratch_arrays_are_not_on_a_threads_stack():
    def function(x):
        return jnp.cumsum(jnp.cumsum(jnp.full(400_000, x)) % 7)[-1]  # 25 MB for each sum

    arguments = [np.arange(40, dtype=np.int32)]
    np.testing.assert_array_equal(
        in_lanes(function, arguments, [True], threads=2), by_xla(function, arguments, [True])
    )
