"""Downloads, from a stand-in for the hub on this machine."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from jaxuq.text.encoders import source

COMMIT = "a" * 40
SHARDS = [f"model-0000{number}-of-00002.safetensors" for number in (1, 2)]
NAMES = ["config.json", "tokenizer_config.json", "vocab.txt", "added_tokens.json", *SHARDS]
FILES = {name: name.encode() * 10 for name in [*NAMES, "sentence_bert_config.json"]}
# The hub reads its address and cache from the environment once, hence a process of its own.
CLIENT = f"""
import os, runpy, time
from huggingface_hub import constants
from jaxuq import InputError
locate = runpy.run_path({source.__file__!r})["locate"]  # without the package, which imports JAX
time.sleep = lambda seconds: None
constants.HF_HUB_DOWNLOAD_TIMEOUT = float(os.environ.get("PATIENCE", 10))
try:
    source = locate("someone/model")
    for shard in {SHARDS}:
        source.fetch(shard)
except InputError as error:
    print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.send_error(407)

    def do_GET(self):
        self.server.requests += 1
        name = self.path.rpartition("/")[2]
        if "/tree/" in self.path:
            listed = [{"type": "file", "path": n, "size": len(FILES[n]), "oid": n} for n in FILES]
            body = json.dumps(listed).encode()
        else:
            about = {"id": "someone/model", "sha": COMMIT}
            about["siblings"] = [{"rfilename": file} for file in FILES]
            body = FILES.get(name, json.dumps(about).encode())
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.end_headers()
        if self.command == "HEAD":
            return
        if name == self.server.stalls:
            self.rfile.read()  # Until the client gives up.
        elif name != self.server.breaks:
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.breaks, server.stalls, server.requests = None, None, 0
    server.address = f"127.0.0.1:{server.server_port}"
    server.snapshot = tmp_path / "hub/models--someone--model/snapshots" / COMMIT

    def download(**changes):
        environment = {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://{server.address}"}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "PATH": os.defpath} | changes
        command = [sys.executable, "-c", CLIENT]
        return subprocess.check_output(command, env=environment, text=True, timeout=60)

    server.download = download
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def downloaded(hub):
    return {file.name: file.read_bytes() for file in hub.snapshot.iterdir()}


@pytest.mark.parametrize("name", ["added_tokens.json", SHARDS[1]])
def test_a_download_that_was_cut_short_is_finished_by_the_next(hub, name):
    hub.breaks = name
    assert "then try again" in hub.download()
    assert name not in downloaded(hub)
    hub.breaks = None
    assert hub.download() == ""
    assert downloaded(hub) == FILES


def test_a_whole_cache_needs_no_network_and_one_without_a_vocabulary_is_mended(hub):
    hub.download()
    hub.requests = 0
    assert (hub.download(), hub.requests) == ("", 0)
    (hub.snapshot / "vocab.txt").unlink()
    hub.download()
    assert downloaded(hub) == FILES


def test_a_refusing_proxy_is_named(hub):
    proxy = {"HF_ENDPOINT": f"https://{hub.address}", "HTTPS_PROXY": f"http://{hub.address}"}
    assert "407" in hub.download(**proxy)


def test_a_timeout_is_named(hub):
    hub.stalls = "vocab.txt"
    assert "Timeout" in hub.download(PATIENCE="0.1")


def test_weights_that_fail_to_download_are_not_taken_for_a_pickle(hub):
    hub.download()
    for shard in SHARDS:
        (hub.snapshot / shard).unlink()
    # With the rest in the cache and no network, the hub's client reports no error of its own.
    assert "could not be downloaded" in hub.download(HF_HUB_OFFLINE="1")
