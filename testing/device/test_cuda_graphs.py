"""Whether a device iteration is safe to capture, and the fallbacks when it is not, on a CPU."""

import pytest
import torch

from components import cuda_graphs
from components.cuda_graphs import GraphRunner, configure_compiler, skip_compilation
from components.learning import learner
from components.learning.device_iteration import DeviceIteration, DeviceUpdate
from components.learning.policy_trainer import PolicyTrainer
from components.matches import play_matches
from components.module_repository import ModuleRepository
from footsiesgym import InputError
from models.tensors import CPU, seed_torch
from testing.support import graph_double
from testing.support.graph_double import SynchronizationError, SynchronizationGuard
from testing.support.helpers import (
    SMALL_LSTM,
    build_algorithm,
    create_plan,
    create_small_config,
    create_untrained_agent,
    get_local_learner,
)

pytestmark = pytest.mark.usefixtures("skip_device_env_check")
DEVICE_PLAN = create_plan(use_device_env=True)
TINY_OVERRIDES = "algorithm.games=16 algorithm.steps=4 algorithm.minibatch=64 env.max_t=6"
LSTM = "model=lstm model.memory=4"
MAGNET = "algorithm.magnet_kl=0.1 algorithm.magnet_rate=0.5 algorithm.magnet_period=2"
LEAGUE = "self_play=league self_play.freeze_steps=64 self_play.exploiter_steps=192"
BEST_RESPONSE = "self_play=matchups self_play.opponents={champion:1,cpu:1}"


def create_run(overrides=""):
    return create_small_config(*TINY_OVERRIDES.split(), "stop.env_steps=1024", *overrides.split())


@pytest.fixture
def enable_graphs(monkeypatch):
    """Return a function after which `GraphRunner`s try the given candidates, on the double."""

    def patch_candidates(candidates=None):
        candidates = candidates or {"graph": skip_compilation}
        monkeypatch.setattr(cuda_graphs, "list_candidates", lambda *_: dict(candidates))
        monkeypatch.setattr(cuda_graphs, "capture_graph", graph_double.capture_graph)

    return patch_candidates


def get_modes(algorithm):
    iteration = get_local_learner(algorithm).device_iteration
    return {runner.mode for runner in (iteration.rollout, *iteration.update_runners)}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x.nonzero(),
        lambda x: x.masked_select(x > 0),
        lambda x: x[x > 0],
        lambda x: x.index_put_((x > 0,), x[0]),
        lambda x: x.unique(),
        lambda x: x.repeat_interleave(x),
        lambda x: x + torch.tensor([1, 2, 3]),
        lambda x: x.tolist(),
        lambda x: x.numpy(force=True),
    ],
)
def test_synchronization_guard_rejects_host_reads_host_constants_and_dynamic_shapes(function):
    indices = torch.arange(3)
    function(indices.clone())
    with SynchronizationGuard():
        indices[indices].where(indices > 0, 0)
        with pytest.raises(SynchronizationError):
            function(indices)


@pytest.mark.parametrize(
    "overrides",
    [f"model.precision=bf16 {MAGNET}", f"{LSTM} algorithm.timeout_cost=0", LEAGUE, BEST_RESPONSE],
    ids=["mlp", "lstm", "league", "best response"],
)
def test_enqueue_never_synchronizes_with_the_host(overrides):
    with build_algorithm(create_run(overrides), plan=DEVICE_PLAN) as algorithm:
        algorithm.train()
        identity = algorithm.snapshot("before").identity
        with SynchronizationGuard():
            get_local_learner(algorithm).device_iteration.enqueue()
        assert algorithm.snapshot("after").identity != identity


def test_graph_double_freezes_python_values_and_addresses_but_not_random_numbers():
    state = {"increment": 1, "total": torch.zeros(()), "noise": torch.zeros(2)}
    captured_total = state["total"]

    def update_state():
        state["total"].add_(state["increment"])
        state["noise"].copy_(torch.rand(2) + captured_total)

    replay = graph_double.capture_graph(update_state, CPU)
    state |= {"increment": 100, "total": torch.zeros(())}
    with seed_torch(5):
        replay()
    assert (captured_total, state["total"]) == (2, 0)
    with seed_torch(5):
        assert torch.equal(state["noise"], torch.rand(2) + 2)


@pytest.mark.parametrize(
    "overrides",
    [f"{LEAGUE} {MAGNET}", f"{LSTM} {BEST_RESPONSE} algorithm.timeout_cost=0 algorithm.epochs=2"],
    ids=["mlp league", "lstm best response"],
)
def test_graph_replays_equal_eager_iterations_exactly(enable_graphs, overrides):
    def train_and_resume():
        with build_algorithm(create_run(overrides), plan=DEVICE_PLAN) as algorithm:
            matchmaker = get_local_learner(algorithm).device_iteration.collector.matchmaker
            slot_count, results, opponents = len(matchmaker.slots), [], set()
            for index in range(10):
                result = algorithm.train()
                results.append((result["learners"], result["env_runners"]))
                opponents |= {slot.identity for slot in matchmaker.slots}
                if index == 2:
                    tensors = algorithm.checkpoint().tensors
                elif index == 6:
                    algorithm.learners.import_tensors(tensors)
            assert len(matchmaker.slots) > slot_count  # so the rollout was captured again
            if "league" in overrides:
                assert len(opponents) > len(matchmaker.slots)  # so a slot's weights were replaced
                tensors = algorithm.checkpoint().tensors
                assert tensors["main_exploiter_1/optimizer/step/head.bias"] <= 3  # it restarted
            return get_modes(algorithm), repr(results), algorithm.checkpoint().tensors

    eager_modes, expected_results, expected_tensors = train_and_resume()
    enable_graphs()
    modes, results, tensors = train_and_resume()
    assert (eager_modes, modes) == ({"eager"}, {"graph"})
    torch.testing.assert_close(tensors, expected_tensors, rtol=0, atol=0)
    assert results == expected_results


def test_graph_replays_of_matches_equal_eager_matches_exactly(enable_graphs, caplog):
    agents = create_untrained_agent(model=SMALL_LSTM), ModuleRepository().get("cpu")
    expected = play_matches([agents], 20, seed=0, device="cpu:0")
    enable_graphs()
    assert play_matches([agents], 20, seed=0, device="cpu:0") == expected
    assert not caplog.records


class Counter:
    """A `GraphTarget` that adds the result of `compiler(get_increment)` to `total`."""

    def __init__(self, get_increment=lambda total: 1):
        self.total, self._get_increment = torch.full((), 10.0), get_increment

    def run(self, compiler):
        self.total += compiler(self._get_increment)(self.total)

    def get_state_tensors(self):
        return [self.total]

    def get_outputs(self):
        return {"total": self.total.clone()}

    def find_mismatch(self, expected, actual):
        return None if expected["total"] == actual["total"] else "its total differs"


def create_failing_compiler(error):
    def compile_function(function):
        raise error

    return compile_function


@pytest.mark.parametrize(
    ("compiler", "reason"),
    [
        (
            create_failing_compiler(OSError("No C compiler.\nA long traceback")),
            "it raised OSError: No C compiler",
        ),
        (lambda function: lambda total: 2, "its total differs"),
    ],
    ids=["raises", "differs"],
)
def test_graph_runner_falls_back_from_a_failed_compilation(enable_graphs, caplog, compiler, reason):
    enable_graphs({"compiled graph": compiler, "graph": skip_compilation})
    runner = GraphRunner("counting", counter := Counter(), CPU)
    for _ in range(2):  # a candidate that failed is not tried again
        runner.capture()
    assert (runner.mode, counter.total) == ("graph", 10)
    assert caplog.messages == [
        f"The compiled graph for counting is not used, because {reason}. Falling back to: graph."
    ]
    runner()
    assert counter.total == 11


def test_graph_runner_stays_eager_if_the_target_synchronizes(enable_graphs, caplog):
    enable_graphs()
    runner = GraphRunner("counting", counter := Counter(lambda total: total.item()), CPU)
    runner.capture()
    runner()
    assert (runner.mode, counter.total) == ("eager", 20)
    (message,) = caplog.messages
    assert "it raised SynchronizationError" in message
    assert message.endswith("Falling back to: eager.")


def test_graph_runner_stays_eager_if_a_replay_differs(enable_graphs, monkeypatch, caplog):
    enable_graphs()
    monkeypatch.setattr(cuda_graphs, "capture_graph", lambda *_: lambda: None)  # an empty graph
    runner = GraphRunner("counting", counter := Counter(), CPU)
    runner.capture()
    runner()
    assert (runner.mode, counter.total) == ("eager", 11)
    assert "because its total differs" in caplog.text


def test_graph_runner_stays_eager_if_a_peer_fails(enable_graphs, caplog):
    enable_graphs()
    runner = GraphRunner("counting", Counter(), CPU, has_any_failed=lambda _: True)
    runner.capture()
    assert runner.mode == "eager"
    assert "because it failed on another learner" in caplog.text


def test_graph_runner_replays_without_python_and_capture_changes_no_state(enable_graphs):
    enable_graphs()
    calls, rng_state = [], torch.get_rng_state()
    counter = Counter(lambda total: calls.append(1) or torch.rand(()) + 1)
    runner = GraphRunner("counting", counter, CPU)
    runner.capture()
    assert counter.total == 10
    assert torch.equal(torch.get_rng_state(), rng_state)
    calls.clear()
    runner()
    assert (calls, counter.total >= 11) == ([], True)


def test_graph_runner_does_not_hide_an_out_of_memory_error(enable_graphs):
    compiler = create_failing_compiler(torch.OutOfMemoryError())
    enable_graphs({"compiled graph": compiler, "graph": skip_compilation})
    with pytest.raises(torch.OutOfMemoryError):
        GraphRunner("counting", Counter(), CPU).capture()


@pytest.mark.parametrize("defect", ["no env kernel", "no optimizer step"])
def test_verification_rejects_a_graph_that_omits_work(enable_graphs, monkeypatch, caplog, defect):
    class FaultyRecorder(graph_double.GraphRecorder):
        def run_kernel(self, *arguments):
            if defect != "no env kernel":
                super().run_kernel(*arguments)

        def run_operation(self, operation, args, kwargs):
            if defect != "no optimizer step" or "adam" not in str(operation):
                return super().run_operation(operation, args, kwargs)
            return None

    enable_graphs()
    monkeypatch.setattr(graph_double, "GraphRecorder", FaultyRecorder)
    with build_algorithm(create_run(), plan=DEVICE_PLAN) as algorithm:
        assert get_modes(algorithm) == {"eager", "graph"}
    name = "rollouts" if defect == "no env kernel" else "updates of focal_policy"
    (message,) = caplog.messages
    assert message.startswith(f"The graph for {name} is not used, because")
    assert "raised" not in message


def raise_build_error(*args, **kwargs):
    raise InputError("The kernel cannot be loaded.")


@pytest.mark.parametrize(
    ("find_mismatch", "reason"),
    [
        (lambda *_, **__: "At step 3, x differs.", "the host engine. At step 3, x differs."),
        (raise_build_error, "it raised InputError: The kernel cannot be loaded."),
    ],
    ids=["differs", "raises"],
)
def test_training_falls_back_to_host_env(monkeypatch, caplog, find_mismatch, reason):
    monkeypatch.setattr(learner, "find_device_mismatch", find_mismatch)
    with (
        build_algorithm(create_run(), plan=DEVICE_PLAN) as fallback,
        build_algorithm(create_run()) as host,
    ):
        for _ in range(2):
            fallback.train(), host.train()
        assert not fallback.plan.use_device_env
        assert fallback.snapshot("fallback").identity == host.snapshot("host").identity
    (message,) = (r.message for r in caplog.records if r.name == "components.algorithm")
    assert message.startswith("The game stays on the host.")
    assert message.endswith(reason)


@pytest.mark.parametrize(
    ("owner", "method", "plan"),
    [
        (DeviceUpdate, "run", DEVICE_PLAN),
        (DeviceIteration, "enqueue", DEVICE_PLAN),
        (PolicyTrainer, "update", None),
    ],
    ids=["start-up", "device iteration", "host iteration"],
)
def test_out_of_memory_error_names_the_batch_settings(monkeypatch, owner, method, plan):
    def raise_out_of_memory(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 GiB")

    monkeypatch.setattr(owner, method, raise_out_of_memory)
    message = r"algorithm\.games=16, algorithm\.steps=4 and algorithm\.minibatch=64.*device=cpu"
    with (
        pytest.raises(InputError, match=message),
        build_algorithm(create_run(), plan=plan) as algorithm,
    ):
        algorithm.train()


def test_compiled_functions_trace_without_graph_breaks():
    """With an LSTM and a magnet, the functions contain all of an MLP's operations too."""
    function_names = set()

    def compile_function(function):
        function_names.add(function.__name__)
        return torch.compile(function, fullgraph=True, dynamic=False, backend="aot_eager")

    overrides = f"{LSTM} {MAGNET} algorithm.steps=2 algorithm.timeout_cost=0 model.precision=bf16"
    run = create_run(f"{overrides} self_play.scripted=[random]")
    with build_algorithm(run, plan=DEVICE_PLAN) as algorithm, configure_compiler(compile_function):
        algorithm.train()
        local_learner = get_local_learner(algorithm)
        collector = local_learner.device_iteration.collector
        update = DeviceUpdate(local_learner.trainers["focal_policy"], collector.policies[0])
        for target in (collector, update):
            state = target.get_state_tensors()
            saved, outputs = [tensor.clone() for tensor in state], []
            for compiler in (skip_compilation, compile_function):
                for tensor, copy in zip(state, saved, strict=True):
                    tensor.copy_(copy)
                with seed_torch(0):
                    target.run(compiler)
                outputs.append(target.get_outputs())
            assert target.find_mismatch(*outputs) is None
    assert len(function_names) >= 3
