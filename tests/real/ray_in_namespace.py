"""Run by test_ray.py, and never directly."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.errors import ConfigError, EngineError
from opencompass_fastvllm.replicas import ray_cluster, ray_replica
from tests.real.contract import STORY, VISION_ENGINE, Contract
from tests.real.test_processes import alive, engine_processes
from tests.support import runs


@pytest.fixture(scope="module")
def vision_path():
    return os.environ["FASTVLLM_TEST_VISION"]


@pytest.fixture(scope="module")
def cluster():
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    # The GPUs are only declared: the engines run on the CPU.
    node = dict(num_cpus=2, num_gpus=1, object_store_memory=10**8, node_ip_address="127.0.0.1")
    cluster.add_node(**node, include_dashboard=False)
    cluster.add_node(**node)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def config(path):
    return runs.model(path, model_kwargs=VISION_ENGINE, run_cfg=dict(num_gpus=1))


def layout(cluster, replicas=None):
    return dict(replicas=replicas, gpus_each=1, per_gpu=1, ray_address=cluster.address)


def test_resources_that_cannot_be_met_give_an_error(cluster, vision_path, monkeypatch):
    import ray

    data = [runs.dataset("data", ["Hi"])]
    with pytest.raises(ConfigError, match="room for 2 replicas, not 3"):
        runs.opencompass(
            [config(vision_path)], data, infer=runs.pooled(3, ray_address=cluster.address)
        )

    here = ray_cluster._this_node()
    assert ray_cluster.survey(cluster.address, 1) == [here, here]

    monkeypatch.setattr(ray_cluster, "SURVEY_SECONDS", 1)
    monkeypatch.setattr(ray_replica, "PLACEMENT_SECONDS", 1)
    someone_elses = ray.util.placement_group([{"GPU": 1}] * 2)
    assert someone_elses.wait(60)
    assert ray_cluster.survey(cluster.address, 1) == []
    with pytest.raises(EngineError, match=r"no node had .* free"):
        VLLMFastChat(vision_path, _layout=layout(cluster, 1)).generate(["Hi"], 1)
    ray.util.remove_placement_group(someone_elses)


class TestRay(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, cluster, vision_path):
        model = VLLMFastChat(vision_path, model_kwargs=VISION_ENGINE, _layout=layout(cluster))
        model.generate(["Hi"], 1)
        pool = model.chat_model.pool.opened
        runs.eventually(
            lambda: [replica.ready for replica in pool.status().replicas] == [True, True]
        )
        yield model
        model.close()

    def test_a_lost_node_loses_nothing_and_leaving_frees_only_ours(self, model, cluster):
        import ray

        theirs = ray.util.placement_group(
            [{"CPU": 1}], strategy="STRICT_PACK", _soft_target_node_id=cluster.head_node.node_id
        )
        assert theirs.wait(60)
        options = dict(max_out_len=400, ignore_eos=True)
        unbroken = model.generate([STORY], **options)
        pool = model.chat_model.pool.opened
        before, engines = pool.status().replicas, engine_processes()

        def both_are_running():
            pairs = zip(pool.status().replicas, before, strict=True)
            return all(now.tokens > then.tokens for now, then in pairs)

        with ThreadPoolExecutor() as thread:
            broken = thread.submit(model.generate, [STORY] * 2, **options)
            runs.eventually(both_are_running)
            for engine in engines:
                engine.suspend()  # or they may finish before the node has gone
            cluster.remove_node(next(iter(cluster.worker_nodes)), allow_graceful=False)
            for engine in engines:
                with suppress(psutil.NoSuchProcess):
                    engine.resume()
            assert broken.result() == unbroken * 2
        assert sorted(replica.restarts for replica in pool.status().replicas)[0] == 0
        assert sum(replica.restarts for replica in pool.status().replicas) >= 1

        # The command takes over this model's engines, and closes them when it is done.
        infer = runs.pooled("auto", ray_address=cluster.address)
        runs.opencompass([config(model.path)], [runs.dataset("data", ["Say hi."])], infer=infer)
        assert [replica["name"] for replica in runs.report()["replicas"]] == ["ray-0", "ray-1"]
        runs.eventually(lambda: len(engines) == 2 and not any(map(alive, engines)), seconds=10)
        runs.eventually(lambda: ray.available_resources().get("GPU") == 1, seconds=60)
        groups = ray.util.placement_group_table()
        assert [key for key in groups if groups[key]["state"] != "REMOVED"] == [theirs.id.hex()]
