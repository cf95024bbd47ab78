"""Models by name, from a hub of our own on loopback. Its large files lie on a second server, as the real one's do."""

import contextlib
import hashlib
import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import hf_hub_download

NAME, COMMIT, TOKEN = "owner/model", "c" * 40, "hf_testtoken"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, name = self.server.hub, self.path.rpartition("/")[2]
        self.server.requests.append((self.command, name, self.headers["Authorization"], self.headers["Range"]))
        if not (hub.folder / name).exists() or (self.server is hub.front and NAME not in self.path):
            return self.answer(404)
        body = (hub.folder / name).read_bytes()
        if self.server is hub.store:
            if hub.stalled:
                return self.rfile.read()  # until the client hangs up
            start = int((self.headers["Range"] or "bytes=0-")[6:-1])
            body = body[:-1] + b"?" if hub.damaged else body
            return self.answer(206, [("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")], body[start:])
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.answer(401)
        commit = ("X-Repo-Commit", hub.commit)
        if not name.endswith(".safetensors"):
            return self.answer(200, [commit, ("ETag", hub.etag or f'W/"{hashlib.sha1(body).hexdigest()}"')], body)
        linked = [("X-Linked-Etag", f'"{hashlib.sha256(body).hexdigest()}"'), ("X-Linked-Size", len(body))]
        return self.answer(302, [commit, *linked, ("Location", f"http://127.0.0.1:{hub.store.server_port}/{name}")])

    do_HEAD = do_GET


class Hub:
    def __init__(self, folder, home):
        self.folder, self.commit, self.etag, self.damaged, self.stalled = folder, COMMIT, None, False, False
        self.front, self.store = self.serve(), self.serve()
        self.cache = home / "hub"
        self.blobs = self.cache / "models--owner--model/blobs"
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        self.env |= {"HF_ENDPOINT": f"http://127.0.0.1:{self.front.server_port}/", "HF_HOME": home, "HF_TOKEN": TOKEN}

    def serve(self):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.requests = self, []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server


@pytest.fixture
def hub(saved_model, tmp_path):
    hub = Hub(saved_model("llama3"), tmp_path / "home")
    yield hub
    for server in (hub.front, hub.store):
        server.shutdown()
        server.server_close()


def generating(model):
    return ["generate", model, "--prompt", "It is", "--tokens", "4", "--temperature", "0"]


def test_a_sharded_model_arrives_once_in_the_hubs_own_cache(hearsay, hub):
    expected = hearsay.json(*generating(hub.folder))["ids"]
    command = [hearsay.binary, *generating(NAME), "--json"]
    together = [subprocess.Popen(command, env=hub.env, stdout=subprocess.PIPE) for _ in range(3)]
    assert [json.loads(each.communicate(timeout=60)[0].splitlines()[-1])["ids"] for each in together] == [expected] * 3
    shards = sorted(path.name for path in hub.folder.glob("*.safetensors"))
    assert len(shards) > 1
    assert sorted(hub.store.requests) == [("GET", name, None, None) for name in shards], "once each, without the token"
    cached = hf_hub_download(NAME, shards[0], cache_dir=hub.cache, local_files_only=True)
    assert cached == str(hub.cache / "models--owner--model/snapshots" / COMMIT / shards[0])

    hub.front.requests.clear()
    hearsay.run(*generating(NAME), env=hub.env)
    hearsay.run(*generating(NAME), env=hub.env | {"HF_HUB_OFFLINE": "1"})
    assert [request[:2] for request in hub.front.requests] == [("HEAD", "config.json")]
    assert "using the cached copy" in hearsay.run(*generating(NAME), env=hub.env | {"HF_TOKEN": "expired"}).stderr
    hub.commit = "d" * 40
    assert hearsay.json(*generating(NAME), env=hub.env)["ids"] == expected
    assert len(hub.store.requests) == len(shards), "a new commit reuses the files that it shares with the old"


def test_a_download_resumes(hearsay, hub):
    shard = next(hub.folder.glob("*.safetensors"))
    blob = hub.blobs / hashlib.sha256(shard.read_bytes()).hexdigest()
    hub.blobs.mkdir(parents=True)
    blob.with_suffix(".incomplete").write_bytes(shard.read_bytes()[:1000])
    hearsay.run(*generating(NAME), env=hub.env)
    assert ("GET", shard.name, None, "bytes=1000-") in hub.store.requests
    assert blob.read_bytes() == shard.read_bytes()


def test_a_damaged_download_is_not_kept(hearsay, hub):
    hub.damaged = True
    assert "SHA-256" in hearsay.run(*generating(NAME), env=hub.env, status=1).stderr
    hub.damaged = False
    hearsay.run(*generating(NAME), env=hub.env)


def test_refusals_say_what_to_do(hearsay, hub):
    assert "set HF_TOKEN" in hearsay.run(*generating(NAME), env=hub.env | {"HF_TOKEN": ""}, status=1).stderr
    assert "not a path that exists" in hearsay.run(*generating("runs/typo"), env=hub.env, status=1).stderr
    assert "not in the cache" in hearsay.run(*generating(NAME), env=hub.env | {"HF_HUB_OFFLINE": "1"}, status=1).stderr
    hub.etag = '"../../outside"'
    assert "no usable" in hearsay.run(*generating(NAME), env=hub.env, status=1).stderr
    assert not hub.cache.exists()


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_fetched(hearsay, hub, tmp_path):
    config = tmp_path / "run.yaml"
    (tmp_path / "text.txt").write_text("The river rose in the night. " * 9)
    config.write_text(f"""
        model: {{from: {NAME}, context: 8}}
        data: {{train: text.txt}}
        train: {{steps: 1, batch: 1}}""")
    command = ["start", config, "--dir", tmp_path / "run", "--set", "node.device=cpu"]
    assert "needs at least" in hearsay.run(*command, "--set", "node.memory=1MB", env=hub.env, status=1).stderr
    assert not hub.store.requests and not (tmp_path / "run").exists()
    hearsay.run(*command, env=hub.env)


def test_a_plan_for_a_newer_commit_leaves_the_cached_model_usable_offline(hearsay, hub, tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text(f"{{model: {{from: {NAME}}}, data: {{train: text.txt}}, train: {{steps: 1, batch: 1}}}}")
    hearsay.run(*generating(NAME), env=hub.env)
    hub.commit = "d" * 40
    hearsay.run("plan", config, env=hub.env)
    hearsay.run(*generating(NAME), env=hub.env | {"HF_HUB_OFFLINE": "1"})


def test_a_joiner_takes_large_weights_from_the_hub_and_can_stop_meanwhile(hearsay, hub, tmp_path):
    config, invite = tmp_path / "run.yaml", tmp_path / "invite.txt"
    (tmp_path / "text.txt").write_text("The river rose in the night. " * 9)
    config.write_text("""
        model: {layers: 1, hidden: 128, heads: 2, vocab: 132000, tie_embeddings: true, context: 8}
        data: {train: text.txt}
        train: {steps: 1, batch: 1}""")
    hub.folder = tmp_path / "served"
    hearsay.run("start", config, "--dir", tmp_path / "first")
    hearsay.run("export", "--dir", tmp_path / "first", hub.folder)

    def wait_for(condition):
        deadline = time.monotonic() + 60
        while not (value := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return value

    def node(stack, name, *words):
        command = [hearsay.binary, *words, "--dir", tmp_path / name, "--json"]
        env = hub.env | {"HF_HOME": tmp_path / f"{name}-home"}
        process = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        stack.callback(process.kill)
        return process

    with contextlib.ExitStack() as stack:
        words = ["--set", f"model.from={NAME}", "--listen", "127.0.0.1:0", "--wait-for", "1"]
        founder = node(stack, "founder", "start", config, *words)
        status = tmp_path / "founder/status.json"
        address = wait_for(lambda: status.exists() and json.loads(status.read_text())["listen"])
        invite.write_text(hearsay.run("invite", "--dir", status.parent).stdout)
        joining = ["joiner", "join", address, "--invite", invite, "--set", f"data.train={tmp_path / 'text.txt'}"]
        hub.stalled = True
        joiner = node(stack, *joining)
        wait_for(lambda: len(hub.store.requests) == 2)
        joiner.terminate()
        assert joiner.wait(25) == 0, "it waited for the download"
        hub.stalled = False
        results = [json.loads(each.communicate(timeout=60)[0]) for each in (node(stack, *joining), founder)]
    assert results[0]["state_hash"] == results[1]["state_hash"]
    assert results[0]["bytes_received"] < (hub.folder / "model.safetensors").stat().st_size / 10
