"""Reseeds the generators that the snapshot froze, so that forks differ."""

import _random
import contextlib
import functools
import gc
import random
import sys
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from .patches import Patches

Reseed = Callable[[int], object]

_GLOBAL: random.Random = vars(random)["_inst"]
_METHODS = ("seed", "getstate", "setstate")
_DAY = 24 * 60 * 60


class Seeds:
    """Knows which generators were given a seed. Those keep their sequence, as they do anywhere."""

    def __init__(self, drawn: set[bytes]) -> None:
        self._drawn = drawn
        self._seeded: dict[int, weakref.ref[random.Random]] = {}
        self._unseeded = {id(_GLOBAL): weakref.ref(_GLOBAL)}
        self._saved_unseeded: set[int] = set()
        self._of_imports: list[Any] = []
        self._in_session = False
        self.around_seeding: Callable[[], None] = lambda: None

    def follow(self, patches: Patches) -> None:
        seed, getstate, setstate = (vars(random.Random)[name] for name in _METHODS)

        @functools.wraps(seed)
        def seeding(generator: random.Random, a: object = None, version: int = 2) -> None:
            self._change(generator, self._is_given(a), partial(seed, generator, a, version))

        @functools.wraps(getstate)
        def saving(generator: random.Random) -> object:
            state = getstate(generator)
            if not self._is_seeded(generator):
                self._saved_unseeded.add(hash(state[1]))
            return state

        @functools.wraps(setstate)
        def restoring(generator: random.Random, state: Any) -> None:
            given = hash(state[1]) not in self._saved_unseeded
            self._change(generator, given, partial(setstate, generator, state))

        for name, method in zip(_METHODS, (seeding, saving, restoring), strict=True):
            patches.set(random.Random, name, method)
            patches.set(random, name, getattr(_GLOBAL, name))

    def _change(self, generator: random.Random, given: bool, change: Callable[[], None]) -> None:
        self.around_seeding()
        # Out of sight for one look, so that the change is not taken for a draw.
        for known in (self._seeded, self._unseeded):
            known.pop(id(generator), None)
        self.around_seeding()
        change()
        (self._seeded if given else self._unseeded)[id(generator)] = weakref.ref(generator)
        self.around_seeding()

    def _is_seeded(self, generator: random.Random) -> bool:
        known = self._seeded.get(id(generator))
        return known is not None and known() is generator

    def global_sequence(self) -> object:
        """Where random's own generator stands, if it was given a seed."""
        return self._is_seeded(_GLOBAL) and _random.Random.getstate(_GLOBAL)

    def _is_given(self, seed: object) -> bool:
        """The time, or bytes from the kernel, are only another way to ask for no seed."""
        if isinstance(seed, bytes):
            return seed not in self._drawn
        if not isinstance(seed, int | float) or seed < 2**24:
            return seed is not None
        # An earlier turn's draws are forgotten, and so is the seed that its start gave.
        if self._in_session and seed >= 2**96:
            return False
        now = time.time()
        return not (
            any(now - _DAY < seed // 1000**power < now + _DAY for power in range(4))
            or any(seed == int.from_bytes(x, way) for x in self._drawn for way in ("big", "little"))
        )

    def _is_numpy_seeded(self, generator: Any) -> bool:
        # The legacy way of seeding leaves no sequence.
        sequence = getattr(generator, "_seed_seq", None)
        return self._is_given(getattr(sequence, "entropy", 0))

    def _needs_numpy_reseed(self, generator: Any) -> bool:
        if getattr(generator, "_seed_seq", 0) is not None:
            return not self._is_numpy_seeded(generator)
        # seed() with no argument looks like seed(42), but its stream follows from bytes drawn.
        twin = type(generator)(0)
        twin.state = generator.state
        ahead = twin.random_raw(4).tobytes()
        entropies = (int.from_bytes(x, "big") for x in self._drawn if len(x) == 16)
        return any(ahead in type(generator)(x).random_raw(2**14).tobytes() for x in entropies)

    def unseeded_states(self) -> dict[int, object]:
        """What a draw changes, for the generators that can be found without a search."""
        states: dict[int, object] = {}
        for key, reference in list(self._unseeded.items()):
            if generator := reference():
                states[key] = _random.Random.getstate(generator)
            else:
                self._unseeded.pop(key, None)
        legacy = getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
        if legacy is not None and not self._is_numpy_seeded(legacy._bit_generator):
            state = legacy._bit_generator.state["state"]
            states[id(legacy)] = [bytes(x) if hasattr(x, "shape") else x for x in state.values()]
        if torch := _unseeded_torch():
            states[id(torch)] = torch.get_state().tolist()
        return states

    def find_generators(self) -> list[Reseed]:
        """Find every unseeded generator that imports made, not just the libraries' own."""
        found = self._unseeded_among(gc.get_objects())
        self._of_imports = [reseeder.args[0] for reseeder in found]
        return [*found, *_native_generators()]

    def find_again(self) -> list[Reseed]:
        """The same after a turn that was followed. Only NumPy's take a search of the heap."""
        self._in_session = True
        if "numpy.random" in sys.modules:
            made = gc.get_objects()
        else:
            made = [reference() for reference in list(self._unseeded.values())]
        return [*self._unseeded_among(self._of_imports + made), *_native_generators()]

    def _unseeded_among(self, items: list[Any]) -> "list[partial[None]]":
        numpy_random = sys.modules.get("numpy.random")
        found: list[partial[None]] = []
        for item in items:
            kind = type(item)  # Not isinstance, which would wake lazy proxies.
            if issubclass(kind, random.Random):
                if not (issubclass(kind, random.SystemRandom) or self._is_seeded(item)):
                    found.append(partial(_reseed_random, item))
            elif numpy_random and issubclass(kind, numpy_random.BitGenerator):
                if self._needs_numpy_reseed(item):
                    found.append(partial(_reseed_numpy, item))
            elif numpy_random and issubclass(kind, numpy_random.RandomState):
                if self._needs_numpy_reseed(item._bit_generator):
                    found.append(partial(_drop_spare_normal, item))
        return found


def _unseeded_torch() -> Any:
    generator = vars(sys.modules.get("torch", sys)).get("default_generator")
    # The seed that PyTorch draws for itself has far more bits than one that is written down.
    return generator if generator and generator.initial_seed() >= 2**32 else None


def _native_generators() -> list[Reseed]:
    found: list[Reseed] = []
    if torch := _unseeded_torch():
        found.append(lambda seed: torch.manual_seed(seed % 2**64))
    # LangChain's ids come from this, which has a generator of Rust's.
    if reseed_rng := getattr(sys.modules.get("uuid_utils"), "reseed_rng", None):
        found.append(lambda _: reseed_rng())
    # MongoDB's ids have a part that is drawn again once the process id has changed.
    if object_id := getattr(sys.modules.get("bson.objectid"), "ObjectId", None):
        found.append(lambda _: setattr(object_id, "_pid", -1))
    if sqlite := sys.modules.get("_sqlite3"):
        _forget_sqlite_seed(getattr(sqlite, "__file__", None))
    if ssl := sys.modules.get("_ssl"):
        # This has OpenSSL draw from the kernel too. os.urandom would let other threads run.
        found.append(lambda seed: ssl.RAND_add(seed.to_bytes(33, "big"), 0.0))
    return found


def _forget_sqlite_seed(library: str | None) -> None:
    """It then seeds random() and randomblob() from the kernel at their next use."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(library).sqlite3_randomness(0, None)


def reseed(generators: list[Reseed], seed: bytes) -> None:
    first = int.from_bytes(seed, "big")
    for offset, generator in enumerate(generators):
        generator(first + offset)


def _reseed_random(generator: random.Random, seed: int) -> None:
    _random.Random.seed(generator, seed)
    generator.gauss_next = None  # type: ignore[attr-defined]


def _reseed_numpy(generator: Any, seed: int) -> None:
    # In place, since Generators point into it. This also renews the sequence
    # that spawn() draws children from.
    fresh = type(generator)(seed)
    try:
        generator.__setstate__(fresh.__getstate__())
    except (AttributeError, TypeError):
        generator.state = fresh.state


def _drop_spare_normal(legacy: Any, _seed: int) -> None:
    # The legacy interface draws normal deviates in pairs, and keeps the second.
    legacy.set_state({**legacy.get_state(legacy=False), "has_gauss": 0})
