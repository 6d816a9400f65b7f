"""The registry of games, with their configs and scripted opponents."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from footsiesgym.adapters.imported import ImportedConfig, build_imported, describe_imported
from footsiesgym.batch import MAX_ENV_COUNT, BatchGame, GameSpec, Seed
from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.players import Player, RandomPlayer
from footsiesgym.utils import plugins
from footsiesgym.utils.validation import Range, validate_config, validate_value

if TYPE_CHECKING:
    import torch

    from footsiesgym.adapters.openenv.server import Service
    from footsiesgym.device.game import DeviceGame
    from footsiesgym.device.players import DevicePlayer
    from footsiesgym.screen.live import LiveMatch

DEFAULT_GAME = "footsies"
TENSOR_OPTIONS = ("device", "tensor_type")
EnvCount = Annotated[int, Range(1, MAX_ENV_COUNT)]


@dataclass(frozen=True, kw_only=True)
class WorkerContext:
    """Identifies one of a run's processes, for games that divide servers among them."""

    evaluation: bool
    index: int = 0
    count: int = 1  # of the processes that train, or of those that evaluate


@dataclass(frozen=True, kw_only=True)
class ExecutableResolver:
    """Selects the build that an agent plays, in a game whose contract does not determine it.

    Each function first takes the `settings` of the agent's `GameSpec`.

    Attributes:
        locate: returns the path that the `env` section of the agent's run selects, or None.
        trust: records a path as chosen by the user, and returns its executable.
        check: takes such a path or None, and returns whether it must be set as `binary_path`.
            Raises `ServerError` if the build is missing, untrusted or ambiguous.
    """

    locate: Callable[[Mapping[str, Any], Mapping[str, Any]], str | None]
    trust: Callable[[Mapping[str, Any], str], str]
    check: Callable[[Mapping[str, Any], str | None], bool]


@dataclass(frozen=True, kw_only=True)
class ServiceRequest:
    """The options of `footsies serve`, for a game that has an OpenEnv service of its own.

    Attributes:
        resolve_opponent: returns a factory of opponents, and `config` with the opponent's settings.
    """

    config: dict[str, Any]
    opponent: str | None
    seat: str | None
    resolve_opponent: Callable[[], tuple[Callable[[], str | Player], dict[str, Any]]]


@dataclass(frozen=True, kw_only=True)
class GameEntry:
    """Holds everything that the framework needs to know about one game."""

    config: type  # a dataclass, checked by `validate_config`
    describe: Callable[[Any], GameSpec]  # from a config, without starting a game
    build: Callable[[Any, int, Seed], BatchGame]  # from a config, an env count and a seed
    opponents: Mapping[str, Callable[[GameSpec, Seed], Player]]
    held_out: tuple[str, ...] = ()  # opponents that are reserved for evaluation
    has_ordinal_scores: bool = False  # True if scores only rank seats, and are not payoffs
    is_vectorized: bool = True  # False if the cost per env does not fall with the batch size
    max_evaluation_envs: int | None = None  # for a game whose envs are expensive to start
    # The settings that only select where envs run. A resumed run may change them.
    server_keys: tuple[str, ...] = ()
    # From a config: the values of those settings for one worker.
    get_worker_overrides: Callable[[Any, WorkerContext], dict[str, Any]] | None = None
    live_match: Callable[[], type[LiveMatch]] | None = None  # imports it, for `footsies play`
    default_opponent: str = "random"  # in `footsies play`
    # Settings that start a program. A stored config alone must not supply them.
    executable_keys: tuple[str, ...] = ("binary_path", "player_args")
    executable_resolver: ExecutableResolver | None = None
    # Settings that the config discovers by starting that program, unless they are given.
    discovered_keys: tuple[str, ...] = ()
    # The values of the settings that a run's config.yaml omits, where the defaults differ.
    omitted_values: Mapping[str, Any] = field(default_factory=dict)
    # For `footsies serve`: the service without --arrays, and settings from the environment.
    create_service: Callable[[ServiceRequest], Service] | None = None
    read_environment_config: Callable[[], dict[str, Any]] = dict
    # A version on tensors, for GPUs: from a config, an env count, a seed and a device.
    build_on_device: Callable[[Any, int, Seed, torch.device], DeviceGame] | None = None
    supports_device: Callable[[Any], bool] | None = None  # by a config, if only some configs do
    # The opponents of that version: each from a spec, a row count and a device.
    device_opponents: Mapping[str, Callable[[GameSpec, int, torch.device], DevicePlayer]] = field(
        default_factory=dict
    )

    def create_opponent(self, name: str, spec: GameSpec, seed: Seed = None) -> Player:
        """Create the scripted opponent `name`."""
        if name not in self.opponents:
            raise make_unknown_name_error(f"{spec.name} opponent", name, self.opponents)
        return self.opponents[name](spec, seed)


GAMES: dict[str, GameEntry] = {}
_IS_VERSIONED: dict[str, bool] = {}


def register_game(name: str, entry: GameEntry, *, is_versioned: bool = False) -> None:
    """Register `entry` under `name`.

    Args:
        name: the value of `env=` and of `make_batch` that selects the game.
        entry: the game.
        is_versioned: whether every change to the game increments its `rules_version`, and every
            change to a scripted opponent its `version`. Only then are stored results reused.
    """
    GAMES[name], _IS_VERSIONED[name] = entry, is_versioned


def is_versioned_game(name: str) -> bool:
    """Return whether the contract of the game `name` determines how it plays.

    A user's game or a Unity player can depend on any module, data file or native library, so no
    source hash could show that it is unchanged.
    """
    return _IS_VERSIONED.get(name, False)


def find_game(name: str) -> GameEntry:
    """Return the entry of a registered game, or of a user's code (see `utils.plugins`)."""
    if isinstance(name, str) and name in GAMES:
        return GAMES[name]
    if not plugins.is_reference(name):
        raise make_unknown_name_error("game", name, GAMES)
    loaded = plugins.load_code(plugins.find_code(name))
    if isinstance(loaded, GameEntry):
        return loaded
    if not callable(loaded):
        raise InputError(
            f"{name} must be an env's class, a function that makes one, or a GameEntry."
        )
    return GameEntry(
        config=ImportedConfig,
        describe=partial(describe_imported, name, loaded),
        build=partial(build_imported, name, loaded),
        opponents={"random": RandomPlayer},
        is_vectorized=False,
    )


def list_scripted_names() -> set[str]:
    """Return the names of all games' scripted opponents."""
    return {name for game in GAMES.values() for name in game.opponents}


def describe_game(game: str, /, **config: Any) -> GameSpec:
    """Return the seats and spaces of `game` with the settings `config`, without starting it."""
    entry = find_game(game)
    return replace(entry.describe(validate_config(entry.config, config)), name=game)


def make_batch(game: str, /, num_games: int = 1, seed: Seed = None, **config: Any) -> BatchGame:
    """Create `num_games` envs of `game`, which are stepped together.

    Args:
        game: a registered name, or a reference to a user's code.
        num_games: the number of envs.
        seed: for the envs' RNGs.
        config: the game's settings, and two options: `device` ("cpu", "cuda" or "cuda:INDEX") and
            `tensor_type` ("numpy" or "torch"). A game's own setting of either name takes priority.

    Returns:
        A `DeviceGame` on a GPU. Otherwise the CPU engine, whose steps hold NumPy arrays or, with
        tensor_type="torch", tensors that share their memory.
    """
    setting_names = {setting.name for setting in fields(find_game(game).config)}
    options = {
        name: config.pop(name)
        for name in TENSOR_OPTIONS
        if name in config and name not in setting_names
    }
    device, tensor_type = parse_tensor_options(**options)
    if device != "cpu":
        return make_device_batch(game, num_games, seed, device, **config)
    batch = make_host_batch(game, num_games, seed, **config)
    if tensor_type == "numpy":
        return batch
    from footsiesgym.device.host_game import HostTensorGame  # imports torch

    return HostTensorGame(batch)


def parse_tensor_options(device: Any = "cpu", tensor_type: Any = "numpy") -> tuple[str, str]:
    """Validate `make_batch`'s two options without importing torch, and return them as strings."""
    tensor_type = validate_value(Literal["numpy", "torch"], tensor_type, "tensor_type")
    device_type = str(device).partition(":")[0]
    if device_type not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu", "cuda" or "cuda:INDEX", not {device!r}.')
    if device_type == "cuda" and tensor_type == "numpy":
        raise InputError(
            f'NumPy arrays cannot be on device="{device}". Set tensor_type="torch", or use '
            'device="cpu".'
        )
    return "cpu" if device_type == "cpu" else str(device), tensor_type


def make_host_batch(
    game: str, /, num_games: int = 1, seed: Seed = None, **config: Any
) -> BatchGame:
    """Create a batch on NumPy arrays, like `make_batch`, from only the game's settings."""
    entry = find_game(game)
    settings: Any = validate_config(entry.config, config)
    batch = entry.build(settings, validate_value(EnvCount, num_games, "num_games"), seed)
    batch.spec = replace(batch.spec, name=game)  # the name that `find_game` resolves
    return batch


def make_device_batch(
    game: str, /, num_games: int, seed: Seed, device: str | torch.device, **config: Any
) -> DeviceGame:
    """Create a batch of the device version of `game`.

    Args:
        game: a name for which `has_device_version` is True with these settings.
        num_games: the number of envs.
        seed: for the envs' RNGs.
        device: a GPU, or the CPU, on which the same kernels run in a loop, for tests.
        config: the game's settings.

    Raises:
        InputError: if there is no such version, or `device` is unusable or too small.
    """
    entry = find_game(game)
    if entry.build_on_device is None:
        raise InputError(f'{game} has no version for a GPU. Use device="cpu".')
    if not has_device_version(game, **config):
        raise InputError(
            f"{game} runs on a GPU only in this process and without a window. Remove the settings "
            'for a server or a window, or use device="cpu".'
        )
    from footsiesgym.device.validation import resolve_device, translate_out_of_memory

    settings: Any = validate_config(entry.config, config)
    num_games, device = validate_value(EnvCount, num_games, "num_games"), resolve_device(device)
    with translate_out_of_memory(
        f"{num_games:,} envs do not fit in the free memory of {device}. Lower num_envs "
        "(num_games in make_batch, algorithm.games in training)."
    ):
        batch = entry.build_on_device(settings, num_games, seed, device)
    batch.spec = replace(batch.spec, name=game)
    return batch


def has_device_version(game: str, /, **config: Any) -> bool:
    """Return whether `make_device_batch` supports these settings, without importing torch."""
    entry = find_game(game)
    if entry.build_on_device is None:
        return False
    settings: Any = validate_config(entry.config, config)
    return entry.supports_device is None or entry.supports_device(settings)


def get_worker_overrides(context: WorkerContext, game: str, /, **config: Any) -> dict[str, Any]:
    """Return the overrides of `config` that select the servers of the worker `context`."""
    entry = find_game(game)
    if entry.get_worker_overrides is None:
        return {}
    return entry.get_worker_overrides(validate_config(entry.config, config), context)


def get_live_match_class(game: str) -> type[LiveMatch]:
    """Import and return the `LiveMatch` subclass of `game`."""
    if (import_class := find_game(game).live_match) is None:
        raise InputError(
            f"{game} cannot be drawn, so it cannot be watched. Use `footsies evaluate`."
        )
    return import_class()


def make_opponent(name: str, spec: GameSpec, seed: Seed = None) -> Player:
    """Create the scripted opponent `name` for the game that `spec` describes."""
    return find_game(spec.name).create_opponent(name, spec, seed)
