"""What a released Hearsay wrote opens in this one.

released-0.1.tar.xz is from version 0.1.0, and must never be made anew. It holds a config, its data, two invites,
and the folder of a founder that trained 284 parameters with one peer, and got SIGTERM a step into round 6 of 8.
"""

import hashlib
import tarfile
from pathlib import Path

import pytest
from nodes import finish_alike, free_address
from safetensors.numpy import load_file

STATE_HASH = "06fc7bb262ee92c3070781979f2969e3e2a9d9970c84c76261cb9945125e8b6b"
# Of what that version exported: the initial weights, a kept round, and the stored ledger with three rounds of updates.
WEIGHTS = {0: "78e345e0f7853a76", 2: "f90e20acd07237e7", 5: "a190cec9aee1ad56"}


@pytest.fixture
def released(swarm):
    with tarfile.open(Path(__file__).with_name("released-0.1.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(swarm.folder)
    return swarm.folder


def digest_of(model):
    tensors = load_file(model / "model.safetensors")
    return hashlib.sha256(b"".join(tensors[name].tobytes() for name in sorted(tensors))).hexdigest()[:16]


@pytest.mark.parametrize("round_number", WEIGHTS)
def test_its_folder_exports_the_same_weights(released, hearsay, round_number):
    hearsay.run("export", "--dir", released / "founder", released / "out", "--round", round_number)
    assert digest_of(released / "out") == WEIGHTS[round_number]


def test_its_run_resumes_with_its_invites_and_finishes(released, swarm, hearsay):
    founder = swarm.add("founder", "start", released / "run.yaml", "--listen", free_address(), "--wait-for", 1)
    founder.wait_until(lambda status: (status["round"], status["state_hash"]) == (5, STATE_HASH), "the old model")
    steps_before = len(founder.events("step"))
    assert "is revoked" in swarm.join(founder.address, released / "revoked.invite").finish(status=1)["error"]
    assert "hearsay" in hearsay.run("invite", "--dir", founder.folder).stdout

    result, _ = finish_alike(founder, swarm.join(founder.address, released / "guest.invite"))
    assert result["own_tokens"] > 656 and result["confirmed"]
    assert founder.events("step")[steps_before]["step"] == 27, "the checkpoint was not used"
    assert hearsay.json("export", "--dir", founder.folder, released / "out")["round"] == 8
    assert digest_of(released / "out") not in WEIGHTS.values()
