"""A machine with two GPUs, which are the stand-ins of tests/cuda."""

import os

import pytest

# Their kernels run on fibers, under the sanitizers.
SMALLEST = {"model.hidden": 16, "model.context": 8, "train.batch": 1, "train.steps": 4, "train.warmup": 0}


def test_cuda_all_runs_a_node_on_each_gpu_and_they_end_with_one_model(swarm, build):
    binary = build / "tests/cuda/hearsay_on_host"
    if not binary.is_file():
        pytest.skip("needs a build with the CUDA Toolkit and GCC")
    overrides = SMALLEST | {"outer.every": 2, "outer.sync": "wait", "data.val": "[]", "node.device": "cuda:all"}
    node = swarm.start("--wait-for", 1, overrides=overrides, binary=binary, env=os.environ | {"HEARSAY_CUDNN": "0"})
    result = node.finish()
    first, second = result["nodes"]
    assert first["state_hash"] == second["state_hash"] == result["state_hash"]
    assert first["own_tokens"] == second["own_tokens"] == 4 * 8 and result["tokens"] == 2 * 4 * 8
    assert (node.folder / "gpu-1/run.spec").exists()
    assert "another machine" not in node.log, "none can reach it without --listen"
