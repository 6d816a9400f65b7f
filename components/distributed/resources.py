"""Plans which processes a run uses, and the threads and devices of each."""

import dataclasses

import torch

from components.config.run import ResourceConfig, RunConfig
from footsiesgym.errors import InputError
from footsiesgym.registry import find_game, has_device_version

# A cautious cap, since small matrix products split poorly. Only 1 and 2 threads have been timed.
MAX_DEFAULT_THREADS = 4
MIN_CORES_FOR_RUNNERS = 4
# With fewer games than this, a runner's time goes into Python's overhead for each step.
MIN_VECTORIZED_ENVS_PER_RUNNER = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hardware:
    """The cores and GPUs that are available to a run."""

    cores: int  # of this machine
    gpus: int
    cluster: Cluster | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Cluster:
    """The CPUs and GPUs that are free in Ray."""

    node_cpus: tuple[int, ...]
    cpus_here: int  # on this machine's node
    gpus: int

    @property
    def cpus(self) -> int:
        return sum(self.node_cpus)

    def check_capacity(self, plan: ResourcePlan) -> None:
        """Raise `InputError` if `plan` does not fit, since Ray would wait silently forever."""
        learner_capacity = sum(cpus // plan.threads for cpus in self.node_cpus)
        if plan.actor_cpus > self.cpus or plan.learners > learner_capacity:
            raise InputError(
                f"The cluster has {self.cpus} free CPUs, at most {max(self.node_cpus)} on a node, "
                f"but this run needs {plan.actor_cpus} ({plan}). Add nodes, or ask for less in "
                "resources."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResourcePlan:
    """Runners have one thread each. With 0 runners or learners, the trainer's process is one."""

    runners: int
    learners: int
    evaluation_runners: int
    threads: int  # of each learner
    use_gpu: bool  # for each learner
    use_device_env: bool = False  # each learner steps its own envs, on its device
    # Whether each thread takes a part of a batch, or all share each of torch's operations. The
    # first is faster, but a user's module may not be safe to run twice at once.
    use_data_parallel_threads: bool = True
    use_async_sampling: bool = False  # in one process, on a thread beside the learner

    @property
    def learner_threads(self) -> int:
        return self.threads if self.use_data_parallel_threads else 1

    @property
    def sampling_threads(self) -> int:
        return (
            1 if self.runners or self.learners or self.use_async_sampling else self.learner_threads
        )

    @property
    def torch_threads(self) -> int:
        return 1 if self.use_data_parallel_threads else self.threads

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.use_gpu else "cpu")

    @property
    def actor_cpus(self) -> int:
        """The number of CPUs that the run reserves in Ray. If it is 0, Ray is not started."""
        return self.runners + self.evaluation_runners + self.learners * self.threads

    def __str__(self) -> str:
        def format_count(number: int, noun: str) -> str:
            return f"{number} {noun}{'s' * (number != 1)}"

        actors = [
            (self.runners, "runner"),
            (self.learners, "learner"),
            (self.evaluation_runners, "evaluation runner"),
        ]
        processes = ", ".join(format_count(*actor) for actor in actors if actor[0]) or "one process"
        hardware = "a GPU" if self.use_gpu else format_count(self.threads, "thread")
        suffix = " each" * (self.learners > 1) + ", which also runs the game" * self.use_device_env
        return f"{processes}, learning on {hardware}{suffix}"


def plan_resources(run: RunConfig, hardware: Hardware) -> ResourcePlan:
    """Fill in what `run.resources` leaves open, so that no two busy threads share a core."""
    requested = run.resources
    use_gpu = _choose_gpu(requested, hardware)
    use_device_env = use_gpu and supports_device_env(run)
    runners = requested.runners
    if runners is None:
        runners = 0 if use_device_env else _choose_runners(run, hardware, use_gpu)
    plan = ResourcePlan(
        runners=runners,
        learners=requested.learners,
        evaluation_runners=requested.evaluation_runners,
        threads=_choose_threads(run, hardware, runners),
        use_gpu=use_gpu,
        use_device_env=use_device_env,
        use_data_parallel_threads=not (use_gpu or run.model.is_custom),
    )
    # An imported env may be tied to the thread that made it, as one with OpenGL is.
    if run.algorithm.is_asynchronous and find_game(run.game_name).is_vectorized:
        plan = dataclasses.replace(plan, use_async_sampling=plan.sampling_threads > 1)
    if hardware.cluster:
        hardware.cluster.check_capacity(plan)
    return plan


def supports_device_env(run: RunConfig) -> bool:
    """Return whether learners with GPUs would also step the run's envs there."""
    return (
        not run.algorithm.is_asynchronous
        and not run.resources.runners
        and run.algorithm.games >= run.resources.learners
        and has_device_version(run.game_name, **run.game_config)
    )


def _choose_runners(run: RunConfig, hardware: Hardware, use_gpu: bool) -> int:
    requested, cluster = run.resources, hardware.cluster
    is_vectorized = find_game(run.game_name).is_vectorized
    if cluster:
        free = cluster.cpus - requested.learners * (requested.threads or 1)
    elif use_gpu and is_vectorized and not requested.learners and not run.algorithm.is_asynchronous:
        return 0  # so that inference is on the GPU too, which remote runners do not use
    elif hardware.cores < MIN_CORES_FOR_RUNNERS:
        return 0
    elif run.algorithm.is_asynchronous:
        learning = max(requested.learners, 1) * (requested.threads or MAX_DEFAULT_THREADS)
        free = hardware.cores - min(learning, hardware.cores // 2)
    else:
        free = hardware.cores
    min_env_count = MIN_VECTORIZED_ENVS_PER_RUNNER if is_vectorized else 1
    runners = max(0, min(free - requested.evaluation_runners, run.algorithm.games // min_env_count))
    # A lone runner that takes turns with the learner only adds the cost of sending fragments.
    return 0 if runners == 1 and not run.algorithm.is_asynchronous else runners


def _choose_threads(run: RunConfig, hardware: Hardware, runners: int) -> int:
    requested, cluster = run.resources, hardware.cluster
    if cluster and requested.learners:
        return requested.threads or 1  # Ray reserves them, on whichever node has room
    busy = requested.evaluation_runners + (runners if run.algorithm.is_asynchronous else 0)
    free = hardware.cores - (min(busy, cluster.cpus_here) if cluster else busy)
    return max(1, min(requested.threads or MAX_DEFAULT_THREADS, free // max(requested.learners, 1)))


def _choose_gpu(requested: ResourceConfig, hardware: Hardware) -> bool:
    gpus = hardware.cluster.gpus if hardware.cluster and requested.learners else hardware.gpus
    required = max(requested.learners, 1)
    if requested.device == "cpu" or (requested.device == "auto" and not gpus):
        return False
    if not gpus:
        cause = "torch finds no usable one: it or its driver is missing or too old (see nvidia-smi)"
        if hardware.cluster and requested.learners:
            cause = "the cluster has no free one"
        elif not torch.backends.cuda.is_built():
            cause = "this build of torch has no CUDA"
        raise InputError(
            f"resources.device=cuda needs a GPU, but {cause}. Set resources.device=auto or cpu."
        )
    if gpus < required:
        raise InputError(
            f"Each learner needs a GPU of its own, {required} in all, but there are {gpus}. Set "
            "resources.device=cpu, or lower resources.learners."
        )
    return True
