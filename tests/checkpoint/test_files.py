import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gateway.checkpoint.files import load_checkpoint
from gateway.checkpoint.tokenizer import load_tokenizer
from gateway.core.errors import SetupError


def folder_with(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return str(folder)


LISTED = [{"name": "default", "template": "D"}, {"name": "tool_use", "template": "T"}]


@pytest.mark.parametrize(
    ("files", "templates"),
    [
        ({"tokenizer_config.json": '{"chat_template": "D", "model_max_length": Infinity}'}, ("D", None)),
        ({"tokenizer_config.json": {"chat_template": LISTED}}, ("D", "T")),
        ({"tokenizer_config.json": {"chat_template": LISTED[1:]}}, ("T", "T")),
        ({"tokenizer_config.json": {"chat_template": "old"}, "chat_template.jinja": "D"}, ("D", None)),
        ({"chat_template.json": {"chat_template": "D"}, "additional_chat_templates/tool_use.jinja": "T"}, ("D", "T")),
        ({"tokenizer_config.json": {"chat_template": "T"}, "chat_template.json": {"chat_template": "D"}}, ("D", "T")),
        ({}, (None, None)),
    ],
)
def test_templates_are_found_wherever_transformers_puts_them(tmp_path, files, templates):
    checkpoint = load_checkpoint(folder_with(tmp_path, files))
    assert (checkpoint.template, checkpoint.tool_template) == templates


def test_named_tokens_and_end_ids(tmp_path):
    config = {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": None, "add_bos_token": True}
    files = {"tokenizer_config.json": config, "generation_config.json": {"eos_token_id": [2, 7]}}
    checkpoint = load_checkpoint(folder_with(tmp_path, files))
    assert checkpoint.named_tokens == {"bos_token": "<s>", "eos_token": "</s>"}
    assert checkpoint.end_token_ids == (2, 7)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, r"has no tokenizer\.json\. Pass --tokenizer"),
        ({"tokenizer.json": "version https://git-lfs"}, r"could not read .*tokenizer\.json"),
        ({"tokenizer_config.json": "{"}, r"tokenizer_config\.json is not valid JSON"),
        ({"tokenizer_config.json": {"chat_template": [1]}}, "chat_template is neither"),
    ],
)
def test_a_bad_folder_is_named(tmp_path, files, message):
    with pytest.raises(SetupError, match=message):
        load_tokenizer(load_checkpoint(folder_with(tmp_path, files)))


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(SetupError, match="does not exist on the gateway's machine"):
        load_checkpoint(str(tmp_path / "absent"))


class _Hub(BaseHTTPRequestHandler):
    """Lists a gated repository's files, as the Hub does, and refuses to hand them out."""

    def do_GET(self):
        listing = {"id": "acme/gated", "sha": "a" * 40, "siblings": [{"rfilename": "tokenizer.json"}]}
        tree = [{"type": "file", "path": "tokenizer.json", "oid": "b" * 40, "size": 1}]
        is_open = self.path.startswith("/api/models/acme/gated")
        body = json.dumps(tree if "/tree/" in self.path else listing).encode() if is_open else b""
        self.send_response(200 if is_open else 401)
        if not is_open:
            self.send_header("X-Error-Code", "GatedRepo" if "gated" in self.path else "RepoNotFound")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"), [("acme/gated", ["is gated", "HF_TOKEN"]), ("acme/absent", ["could not get", "--tokenizer"])]
)
def test_the_hubs_refusal_says_what_to_do(tmp_path, name, words):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        environment = {
            "PATH": os.environ["PATH"],
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        command = [sys.executable, "-m", "gateway", "profiles", name]
        run = subprocess.run(command, env=environment, capture_output=True, text=True)
        hub.shutdown()
    assert run.returncode == 2
    assert all(word in run.stderr for word in [name, *words]), run.stderr
    assert "Traceback" not in run.stderr
