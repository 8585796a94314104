"""Downloads, from a mock of the hub on the loopback interface."""

import hashlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
import pytest
from huggingface_hub import constants, file_download
from safetensors.numpy import save_file

from tests.pretrained.tiny import logits_of, random_tensors, reference_logits, write_model, write_tokenizer
from ttml.cli import main
from ttml.device.numerics.dtypes import FLOAT32
from ttml.pretrained import load_model, load_pretrained
from ttml.pretrained.files import _DownloadBar

COMMITS = {"main": "a" * 40, "v1": "b" * 40}


class Hub(BaseHTTPRequestHandler):
    """Serves the folders `OWNER/NAME/COMMIT`. Models of `gated` give only their listing, and `flaky` cuts weights."""

    def do_GET(self):
        words = unquote(urlsplit(self.path).path).strip("/").split("/")
        is_api = words[0] == "api"
        owner, name, *rest = words[2:] if is_api else words
        action, revision, *path = rest or ["revision", "main"]
        commit = COMMITS.get(revision, revision)
        folder = self.server.root / owner / name / commit
        if not folder.parent.is_dir():
            return self.reply(401, X_Error_Code="RepoNotFound")
        if not folder.is_dir():
            return self.reply(404, X_Error_Code="RevisionNotFound")
        if is_api:
            files = [
                {"type": "file", "path": each.name, "size": each.stat().st_size, "oid": "0"}
                for each in folder.iterdir()
            ]
            about = {
                "id": f"{owner}/{name}",
                "sha": commit,
                "siblings": [{"rfilename": each["path"]} for each in files],
            }
            return self.reply(200, json.dumps(files if action == "tree" else about).encode())
        if owner == "gated":
            return self.reply(401, X_Error_Code="GatedRepo")
        self.server.fetched.add(path[0])
        body = (folder / path[0]).read_bytes()
        is_cut = owner == "flaky" and path[0].endswith(".safetensors")
        return self.reply(200, body, is_cut, X_Repo_Commit=commit, ETag=hashlib.sha256(body).hexdigest())

    do_HEAD = do_GET

    def reply(self, status, body=b"", is_cut=False, **headers):
        self.send_response(status)
        for key, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(key.replace("_", "-"), value)
        self.end_headers()
        if self.command == "GET" and not is_cut:
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.root, server.fetched = tmp_path / "served", set()
        server.folder = lambda name, revision="main": server.root / name / COMMITS[revision]
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(file_download.time, "sleep", lambda seconds: None)
        monkeypatch.chdir(tmp_path)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_shards_of_any_name_are_fetched_and_no_pickle_or_code(hub, capsys):
    tensors = random_tensors("llama")
    folder = write_tokenizer(write_model(hub.folder("someone/tiny"), "llama", auto_map={"AutoConfig": "own.Config"}))
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    (folder / "own.py").write_text("raise SystemExit")
    shard_of = {name: f"weights[{number % 2}].safetensors" for number, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        save_file({name: tensors[name] for name in tensors if shard_of[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    model, _ = load_pretrained("someone/tiny", FLOAT32)
    np.testing.assert_allclose(logits_of(model, [5, 6]), reference_logits("llama", tensors, [5, 6]), atol=2e-5)
    assert not hub.fetched & {"pytorch_model.bin", "own.py"}
    assert not capsys.readouterr().err


def test_a_revision_pins_the_model_and_the_adapter_that_is_trained_on_it(hub, tmp_path):
    write_model(hub.folder("someone/tiny"), "gpt2")
    write_tokenizer(write_model(hub.folder("someone/tiny", "v1"), "llama"))
    assert type(load_model("someone/tiny")).__name__ == "NanoGPT"
    assert type(load_model("someone/tiny", revision=COMMITS["v1"])).__name__ == "Llama"
    assert main(["generate", "someone/tiny", "--revision", "v1", "--prompt", "the", "--tokens", "1"]) == 0
    options = ["--steps", "1", "--set", "validation_fraction=0", "--set", "sample_tokens=0", "--data", "text.txt"]
    (tmp_path / "text.txt").write_text("a lazy fox " * 99)
    assert main(["train", "lora", "--from", "someone/tiny", "--revision", "v1", "--out", "run", *options]) == 0
    assert type(load_model("run/adapter").model).__name__ == "Llama"
    with pytest.raises(FileNotFoundError, match="has no revision v2"):
        load_model("someone/tiny", revision="v2")
    with pytest.raises(ValueError, match="is a folder, so it has no revision v1"):
        load_model("run/export", revision="v1")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gated/tiny", "is gated: accept"),
        ("someone/absent", "no such model"),
        ("flaky/tiny", "download of flaky/tiny failed"),
    ],
)
def test_each_failure_has_its_own_line(hub, capsys, name, message):
    for owner in "gated", "flaky":
        write_model(hub.folder(f"{owner}/tiny"), "gpt2")
    assert main(["generate", name, "--prompt", "the"]) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_a_refused_model_costs_no_download_of_its_weights(hub):
    write_model(hub.folder("someone/tiny"), "llama", sliding_window=4)
    with pytest.raises(ValueError, match="sliding_window"):
        load_model("someone/tiny")
    assert hub.fetched == {"config.json"}


def test_a_path_never_goes_to_the_hub(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    with pytest.raises(FileNotFoundError, match=r"no folder \./absent"):
        load_model("./absent")
    with pytest.raises(FileNotFoundError, match="no folder runs/typo, though runs/ exists"):
        load_model("runs/typo")
    with pytest.raises(ImportError, match=r"\[hub\]"):
        load_model("someone/tiny")


def test_a_slow_download_draws_no_bar_in_a_log(capsys):
    with _DownloadBar.opened:
        bar = _DownloadBar(total=2)
        bar.start_t = bar.last_print_t = 1.0
        bar.update()
    assert not capsys.readouterr().err
