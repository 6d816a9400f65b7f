"""Which processes and threads a run gets on each kind of hardware."""

import dataclasses
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from components.distributed import collectives
from components.distributed.cluster import count_usable_gpus
from components.distributed.resources import Cluster, Hardware, plan_resources
from experimentation.config import load_settings
from footsiesgym import InputError

CLUSTER = Cluster(node_cpus=(0, 50, 50), cpus_here=0, gpus=4)


def plan_run(overrides, cores, gpus=0, cluster=None):
    hardware = Hardware(cores=cores, gpus=gpus, cluster=cluster)
    return plan_resources(load_settings(overrides.split()), hardware)


@pytest.mark.parametrize(
    ("overrides", "cores", "runners", "threads"),
    [
        ("", 2, 0, 2),
        ("algorithm=appo", 2, 0, 2),
        ("resources.threads=16", 2, 0, 2),
        ("resources.runners=2", 2, 2, 2),  # PPO's runners and learner alternate
        ("algorithm=appo resources.runners=1", 2, 1, 1),
        ("resources.learners=2", 2, 0, 1),
        ("resources.evaluation_runners=1", 2, 0, 1),
        ("algorithm=appo", 4, 2, 2),
        ("", 32, 4, 4),
        ("algorithm.games=128", 32, 0, 4),
        ("algorithm=appo algorithm.games=8192", 32, 28, 4),
        ("env=CartPole-v1", 16, 16, 4),
    ],
)
def test_plan_resources_fits_runners_and_threads_to_the_cores(overrides, cores, runners, threads):
    plan = plan_run(overrides, cores)
    assert (plan.runners, plan.threads) == (runners, threads)


@pytest.mark.parametrize(
    ("overrides", "gpus", "learner_threads", "torch_threads", "sampling_threads", "is_async"),
    [
        ("", 0, 2, 1, 2, False),
        ("algorithm=appo", 0, 2, 1, 1, True),
        ("algorithm=appo resources.threads=1", 0, 1, 1, 1, False),
        ("algorithm=appo resources.runners=1", 0, 1, 1, 1, False),
        ("algorithm=appo env=CartPole-v1", 0, 2, 1, 2, False),
        ("algorithm=appo model=torch.nn:Identity", 0, 1, 2, 1, False),
        ("", 1, 1, 2, 1, False),
    ],
)
def test_plan_resources_uses_threads_only_for_built_in_networks_and_games(
    overrides, gpus, learner_threads, torch_threads, sampling_threads, is_async
):
    plan = plan_run(overrides, cores=2, gpus=gpus)
    assert (plan.learner_threads, plan.torch_threads) == (learner_threads, torch_threads)
    assert (plan.sampling_threads, plan.use_async_sampling) == (sampling_threads, is_async)


RUN_CONFIGS = [
    load_settings([f"algorithm={name}", "algorithm.games=9999"]) for name in ("ppo", "appo")
]


@given(
    st.sampled_from(RUN_CONFIGS),
    st.integers(4, 200),
    st.integers(0, 2),
    st.integers(0, 1),
    st.none() | st.integers(1, 300),
)
def test_plan_resources_never_oversubscribes_the_cores(run, cores, learners, evaluators, threads):
    requested = dataclasses.replace(
        run.resources, learners=learners, evaluation_runners=evaluators, threads=threads
    )
    plan = plan_resources(
        dataclasses.replace(run, resources=requested), Hardware(cores=cores, gpus=0)
    )
    phases = plan.runners, max(learners, 1) * plan.threads
    assert evaluators + (sum if run.algorithm.is_asynchronous else max)(phases) <= cores


def test_plan_resources_fills_a_cluster_and_rejects_what_exceeds_it():
    plan = plan_run("algorithm=appo algorithm.games=99999", cores=4, cluster=CLUSTER)
    assert (plan.runners, plan.threads, plan.use_gpu) == (100, 4, False)
    two_learners = "algorithm.games=99999 resources.learners=2"
    plan = plan_run(f"env=crossy_road {two_learners}", cores=4, cluster=CLUSTER)
    assert (plan.runners, plan.actor_cpus, plan.use_gpu) == (98, 100, True)
    plan = plan_run(two_learners, cores=4, cluster=CLUSTER)
    assert (plan.runners, plan.actor_cpus, plan.use_device_env) == (0, 2, True)
    for overrides in ("resources.runners=101", "resources.learners=1 resources.threads=51"):
        with pytest.raises(InputError, match="has 100 free CPUs, at most 50 on a node, but"):
            plan_run(overrides, cores=4, cluster=CLUSTER)


@pytest.mark.parametrize(
    ("overrides", "gpus", "use_gpu", "use_device_env", "runners"),
    [
        ("", 0, False, False, 4),
        ("", 1, True, True, 0),
        ("resources.device=cuda model=lstm self_play=league", 1, True, True, 0),
        ("resources.device=cpu", 1, False, False, 4),
        ("resources.learners=2", 2, True, True, 0),
        ("resources.learners=2 algorithm.games=1", 2, True, False, 0),  # too few envs to shard
        ("resources.runners=2", 1, True, False, 2),
        ("algorithm=appo", 1, True, False, 4),
        ("env.backend=server", 1, True, False, 0),
        ("env=crossy_road", 1, True, False, 0),  # so that inference is on the GPU
        ("env=CartPole-v1", 1, True, False, 8),
    ],
)
def test_plan_resources_uses_the_device_env_only_for_ppo_on_embedded_footsies(
    overrides, gpus, use_gpu, use_device_env, runners
):
    plan = plan_run(overrides, cores=8, gpus=gpus)
    assert (plan.use_gpu, plan.use_device_env, plan.runners) == (use_gpu, use_device_env, runners)
    assert plan.device.type == ("cuda" if use_gpu else "cpu")
    assert ("also runs the game" in str(plan)) == use_device_env


@pytest.mark.parametrize(
    ("has_cuda_build", "overrides", "cluster", "cause"),
    [
        (False, "", None, "this build of torch has no CUDA"),
        (True, "", None, "torch finds no usable one"),
        (True, "resources.learners=1", dataclasses.replace(CLUSTER, gpus=0), "the cluster has no"),
    ],
)
def test_plan_resources_explains_why_cuda_is_unavailable(
    monkeypatch, has_cuda_build, overrides, cluster, cause
):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: has_cuda_build)
    with pytest.raises(InputError, match=f"needs a GPU, but {cause}.*Set resources.device=auto"):
        plan_run(f"resources.device=cuda {overrides}", cores=8, cluster=cluster)


def test_plan_resources_requires_a_gpu_for_each_learner():
    with pytest.raises(InputError, match=r"2 in all, but there are 1.*lower resources\.learners"):
        plan_run("resources.learners=2", cores=8, gpus=1)


@pytest.mark.parametrize(("is_available", "expected"), [(True, 2), (False, 0)])
def test_count_usable_gpus_ignores_old_gpus_and_unusable_drivers(
    monkeypatch, is_available, expected
):
    capabilities = [(9, 0), (6, 1), (12, 0)]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90", "sm_120"])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    assert count_usable_gpus() == expected


@given(st.integers(1, 12), st.integers(1, 6))
def test_get_shard_assigns_each_transition_to_one_learner(fragment_count, learner_count):
    batch = [list(range(100 * start, 100 * start + 30)) for start in range(fragment_count)]
    shards = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(collectives, "get_world_size", lambda: learner_count)
        for rank in range(learner_count):
            patch.setattr(collectives, "get_rank", lambda rank=rank: rank)
            fragments, shard = collectives.get_shard(batch)
            shards.append(list(itertools.chain(*fragments))[shard])
    assert sorted(itertools.chain(*shards)) == list(itertools.chain(*batch))
    assert max(map(len, shards)) - min(map(len, shards)) <= 1
