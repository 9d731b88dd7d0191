"""A policy in front of real people."""

import dataclasses
import inspect
import io
import json
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxbandits._xla import Effort, compiler_options
from jaxbandits.core import limits
from jaxbandits.core.errors import InputError, SimulationError
from jaxbandits.core.limits import is_wide
from jaxbandits.core.protocols import Inspects, asks, diagnostics_of
from jaxbandits.core.pytree import floats, in_precision, named_leaves, on_host, restored
from jaxbandits.core.records import NOTHING, Action, Offer, Setup
from jaxbandits.core.settings import whole
from jaxbandits.core.streams import Stream, stream_key
from jaxbandits.core.validation import numbers, require, same_length
from jaxbandits.engine.conformance import check_fields
from jaxbandits.engine.history import first_state, kind_of, self_contained
from jaxbandits.engine.named import NamedPolicy
from jaxbandits.environments.catalogue import axes_of, make_setup
from jaxbandits.io.files import check_size, read_bytes
from jaxbandits.io.writing import prepare_folder, write_atomically
from jaxbandits.library import steps
from jaxbandits.library.making import make_policy
from jaxbandits.library.steps import AgentTurn
from jaxbandits.policies.registry import REWARD_POLICIES

AGENT_FORMAT = 1
_LARGEST = 1e15  # so that squares stay within float32
_FIRST_CAPACITY, _FIRST_SLOTS, _GROWTH = 4096, 64, 4  # each growth compiles again


@dataclasses.dataclass
class _Counters:
    rounds: int = 0  # answered
    steps: int = 0  # with the questions
    unanswered: int = 0
    capacity: int = _FIRST_CAPACITY
    slots: int = _FIRST_SLOTS
    arms_seen: int = 0


class Agent:
    """Choose or ask, then tell. It plays duels, clicks or assortments, as its policy does.

    Args:
        policy: A built-in name, a policy from `make_policy`, or your own.
        dimension: The features of an arm.
        key_terms: [k, dimension], for `ask`.
        horizon: The rounds that it will play, for a policy that reads it. It may play on beyond them.
        seed: Of its own draws.
        assortment_size: The most items in a set, if it offers assortments.
    """

    def __init__(
        self,
        policy: Any,
        *,
        dimension: int,
        key_terms: ArrayLike | None = None,
        horizon: int | None = None,
        seed: int = 0,
        assortment_size: int = 4,
    ) -> None:
        policy = make_policy(policy) if isinstance(policy, str) else policy
        policy = policy() if inspect.isclass(policy) else policy
        check_fields(policy)
        if isinstance(policy, NamedPolicy) and policy.name in (*REWARD_POLICIES, "oracle"):
            raise InputError(
                f"An agent learns one person's duels, clicks or choices, which {policy.name!r} does not."
            )
        self.policy, self._counters = policy, _Counters()
        self._options: dict[str, Any] = {
            "dimension": (dimension := whole(1, limits.DIMENSION)("dimension", dimension)),
            "horizon": None if horizon is None else whole(1, 2**28)("horizon", horizon),
            "seed": whole(0, 2**31 - 1)("seed", seed),
            "assortment_size": whole(1, limits.VECTORS)("assortment_size", assortment_size),
        }
        self._stepped = in_precision(policy if isinstance(policy, NamedPolicy) else self_contained(policy))
        options: dict[str, Any] = {"key_terms": key_terms, "has_ids": False, "has_ties": True}
        self._setup = make_setup(
            np.zeros((1, dimension)), kind="pair", set_size=2, pool_size=_FIRST_SLOTS, **options
        )
        if kind_of(self._stepped, self._setup) == "assortment":
            size = self._options["assortment_size"]
            self._counters.slots = max(_FIRST_SLOTS, size)
            self._setup = Setup(self._setup.catalogue, "assortment", size, self._counters.slots, False, False)
        self._moments = np.zeros((dimension + 1, dimension + 1))  # of (1, features), over the pools so far
        self._set_spread(np.eye(dimension) / dimension)
        self._state, self._pending = self._first_state(), cast(Action | None, None)
        self._offer = self._padded(np.zeros((1, dimension)), np.zeros(1), self._counters.slots)
        self._pads = steps.reads_mask(self._turn(), self._state)
        compiling = partial(
            jax.jit,
            compiler_options=compiler_options(jax.local_devices()[0].platform, Effort(is_wide(dimension))),
        )
        self._select, self._ask = compiling(partial(steps.select)), compiling(partial(steps.ask))
        self._update = compiling(partial(steps.update), donate_argnums=1)

    @property
    def rounds(self) -> int:
        """Those that were answered."""
        return self._counters.rounds

    @property
    def estimate(self) -> np.ndarray:
        """θ̂, or what the policy's `inspect` calls its estimate."""
        seen = (
            self._stepped.inspect(self._state, self._turn().context)
            if isinstance(self._stepped, Inspects)
            else {}
        )
        if "estimate" not in seen:
            raise InputError("The policy has no estimate: its `inspect` must give one.")
        return np.array(seen["estimate"])

    @property
    def diagnostics(self) -> dict[str, int]:
        """The policy's, such as unconverged_fits, and the choices and questions that were never answered."""
        counts = {name: count.item() for name, count in diagnostics_of(self._stepped, self._state).items()}
        return counts | {"unanswered": self._counters.unanswered}

    def _first_state(self) -> Any:
        key = stream_key(Stream.INIT, self._options["seed"])
        return jax.tree.map(jnp.copy, first_state(self._stepped, key, self._setup, self._counters.capacity))

    def _turn(self, offer: Offer | None = None) -> AgentTurn:
        counters, horizon = self._counters, self._options["horizon"]
        clock = [self._options["seed"], counters.rounds + 1, counters.steps, *filter(None, [horizon])]
        return AgentTurn(self._stepped, self._setup, offer or self._offer, np.array(clock, np.int32))

    def _set_spread(self, covariance: np.ndarray) -> None:
        deviations, axes = axes_of(covariance)
        catalogue = dataclasses.replace(self._setup.catalogue, arm_spread=floats(deviations[:, None] * axes))
        self._setup = dataclasses.replace(self._setup, catalogue=catalogue)

    @staticmethod
    def _padded(features: np.ndarray, revenues: np.ndarray | None, slots: int) -> Offer:
        places, dtype = np.arange(slots), jax.dtypes.canonicalize_dtype(float)
        rows = np.minimum(places, len(features) - 1)
        prices: Any = np.zeros(slots, dtype) if revenues is None else revenues[rows].astype(dtype)
        return Offer(None, cast(Any, features[rows].astype(dtype)), prices, mask=places == rows)

    def _make_room(self, slots: int) -> None:
        counters = self._counters
        if counters.steps >= counters.capacity or slots != self._setup.pool_size:
            counters.capacity *= _GROWTH if counters.steps >= counters.capacity else 1
            counters.slots, before, self._setup = (
                slots,
                self._setup,
                dataclasses.replace(self._setup, pool_size=slots),
            )
            try:
                self._state = steps.grown(self._state, self._first_state())
            except InputError:
                counters.slots, self._setup = before.pool_size, before
                raise

    def _show(self, step: Callable[..., Action], offer: Offer, available: int) -> np.ndarray:
        with jax.default_matmul_precision("highest"):
            action = step(self._turn(offer), self._state)
        shown = np.asarray(action.index)[np.asarray(action.mask)]
        if ((shown < 0) | (shown >= available)).any():
            raise SimulationError(
                f"The policy gave the positions {shown.tolist()}, which are not all on offer."
            )
        self._counters.unanswered += self._pending is not None
        self._pending, self._offer = action, offer
        return shown

    def choose(self, features: ArrayLike, revenues: ArrayLike | None = None) -> np.ndarray:
        """The positions in features[pool, d] to show. An earlier choice without an answer is given up."""
        pool = numbers("features", features, "pool", "d")
        if not 1 <= len(pool) <= limits.VECTORS or pool.shape[1] != self._setup.dimension:
            raise InputError(
                f"features must be rows of {self._setup.dimension} numbers, but has the shape "
                f"{list(pool.shape)}."
            )
        require("features", pool, abs(pool) < _LARGEST, f"every value must be below {_LARGEST:g} in size")
        prices = None if revenues is None else numbers("revenues", revenues, "pool")
        if prices is not None:
            same_length(features=pool, revenues=prices)
        elif self._setup.question_kind == "assortment":
            prices = np.ones(len(pool))
        slots = self._counters.slots if self._pads else len(pool)
        while slots < len(pool):
            slots *= _GROWTH
        self._make_room(slots)
        rows, seen = np.column_stack([np.ones(len(pool)), pool]), self._counters.arms_seen
        self._moments += rows.T @ rows
        self._counters.arms_seen += len(pool)
        if self._counters.arms_seen.bit_length() > max(seen.bit_length(), 1):
            moments = self._moments / self._counters.arms_seen
            self._set_spread(moments[1:, 1:] - np.outer(moments[0, 1:], moments[0, 1:]))
        return self._show(self._select, self._padded(pool, prices, slots), len(pool))

    def ask(self) -> np.ndarray:
        """The positions in `key_terms` to show."""
        if not asks(self._stepped, self._setup):
            cause = "Its policy asks none." if self._setup.has_key_terms else "Give it key_terms."
            raise InputError(f"This agent has no question. {cause}")
        self._make_room(self._setup.pool_size)
        return self._show(self._ask, self._offer, len(self._setup.catalogue.key_terms))

    def tell(self, chosen: int | str | None) -> None:
        """The answer to the last choice or question.

        Args:
            chosen: The slot, in what was returned, that won, was clicked or was chosen. A duel also takes
                "tie". A click or an assortment also takes None or −1, for nothing.
        """
        if (action := self._pending) is None:
            raise InputError("There is nothing to answer: `tell` follows `choose` or `ask`, once.")
        slots = np.flatnonzero(action.mask).tolist()
        answers: dict[Any, int] = dict(enumerate(slots))
        answers |= {"tie": steps.TIE} if action.kind == "pair" else {None: NOTHING, NOTHING: NOTHING}
        given = (
            chosen.item()
            if isinstance(chosen, np.generic | np.ndarray | jax.Array) and not chosen.ndim
            else chosen
        )
        if type(given) not in (int, str, type(None)) or given not in answers:
            raise InputError(
                f"The answer to this {action.kind} must be one of {list(answers)}, but is {chosen!r}."
            )
        with jax.default_matmul_precision("highest"):
            self._state = self._update(self._turn(), self._state, action, np.int32(answers[given]))
        self._pending = None
        self._counters.steps += 1
        self._counters.rounds += not action.is_question

    def save(self, path: str | Path) -> None:
        """Write all that it knows, a choice that awaits its answer too, as an .npz file without pickles."""
        policy, catalogue, pending = self.policy, self._setup.catalogue, self._pending
        is_named = isinstance(policy, NamedPolicy)
        header = {
            "format": AGENT_FORMAT,
            "policy": policy.name if is_named else type(policy).__name__,
            "settings": {k: np.asarray(v).tolist() for k, v in policy.settings.items()} if is_named else None,
            "options": self._options,
            "counters": dataclasses.asdict(self._counters),
            "pending": pending and ("ask" if pending.is_question else "select"),
        }
        arrays: dict[str, Any] = {
            "header": json.dumps(header),
            "key_terms": catalogue.key_terms,
            "moments": self._moments,
        }
        trees = {
            "spread": catalogue.arm_spread,
            "state": self._state,
            "offer": self._offer,
            "action": pending,
        }
        for name, tree in trees.items():
            arrays |= zip(named_leaves(name, tree), on_host(tree), strict=True)
        np.savez_compressed(content := io.BytesIO(), allow_pickle=False, **arrays)
        prepare_folder((path := Path(path).expanduser()).parent)
        write_atomically(path, content.getvalue())

    @classmethod
    def load(cls, path: str | Path, policy: Any = None) -> Self:
        """An agent that goes on as the saved one would have. A policy of your own must be given again."""
        path = Path(path).expanduser()
        source, content = repr(str(path)), io.BytesIO(read_bytes(path))
        try:
            check_size(sum(entry.file_size for entry in zipfile.ZipFile(content).infolist()), source)
            with np.lib.npyio.NpzFile(content) as file:
                return cls._from(dict(file), policy, source)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{source} is damaged, or is not an agent's file.") from error

    @classmethod
    def _from(cls, arrays: dict[str, np.ndarray], policy: Any, source: str) -> Self:
        header = json.loads(arrays["header"].item())
        if header["format"] != AGENT_FORMAT:
            raise InputError(f"{source} has format {header['format']!r}; this version reads {AGENT_FORMAT}.")
        if policy is None and header["settings"] is None:
            raise InputError(
                f"{source} is an agent of your own policy {header['policy']}. Give it as `policy`."
            )
        policy = make_policy(header["policy"], **header["settings"]) if policy is None else policy
        agent = cls(
            policy, key_terms=arrays["key_terms"] if len(arrays["key_terms"]) else None, **header["options"]
        )

        def stored(name: str, like: Any) -> Any:
            leaves = dict(zip(named_leaves(name, like), on_host(like), strict=True))
            found = {key: value.shape for key, value in arrays.items() if key.startswith(name)}
            if found != {key: value.shape for key, value in leaves.items()}:
                raise InputError(
                    f"{source} holds the {name} of {header['policy']}, which does not fit this policy."
                )
            return restored(like, (arrays[key].astype(value.dtype) for key, value in leaves.items()))

        agent._counters, agent._moments = _Counters(**header["counters"]), arrays["moments"]
        catalogue = dataclasses.replace(agent._setup.catalogue, arm_spread=floats(arrays["spread"]))
        agent._setup = dataclasses.replace(agent._setup, catalogue=catalogue, pool_size=agent._counters.slots)
        agent._state = jax.device_put(stored("state", agent._first_state()))
        agent._offer = stored(
            "offer", cls._padded(np.zeros((1, agent._setup.dimension)), None, agent._counters.slots)
        )
        if header["pending"]:
            step = agent._ask if header["pending"] == "ask" else agent._select
            with jax.default_matmul_precision("highest"):
                agent._pending = stored("action", step(agent._turn(), agent._state))
        return agent
