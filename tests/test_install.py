"What the install promises: no request once the weights are cached, and no need for onnxruntime."

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fred_nb import Fred
from fred_nb.plumbing.hub import download_clip_weights


@pytest.fixture
def refusing_proxy():
    "An environment whose HTTPS proxy answers 403, and the list of hosts that it was asked for."
    requested_hosts = []

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            requested_hosts.append(self.path)
            self.send_error(403)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        yield environment | {"https_proxy": f"http://127.0.0.1:{server.server_port}"}, requested_hosts
        server.shutdown()


def run_index_command(directory, environment):
    "Index two artists' directories with an empty vector cache, so that both CLIP towers load."
    for artist, color in {"Ada Vale": "teal", "Bo Kim": "coral"}.items():
        (directory / "works" / artist).mkdir(parents=True)
        Image.new("RGB", (64, 64), color).save(directory / "works" / artist / "work.png")
    command = [Path(sys.executable).with_name("fred"), "index", directory / "works", "-o", directory / "index"]
    environment = environment | {"FRED_CACHE": str(directory / "cache")}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_index_makes_no_request_with_cached_weights(tmp_path, refusing_proxy):
    environment, requested_hosts = refusing_proxy
    download_clip_weights()
    process = run_index_command(tmp_path, environment)
    assert (process.returncode, requested_hosts) == (0, []), process.stderr


def test_index_reports_refused_download_without_traceback(tmp_path, refusing_proxy):
    environment, requested_hosts = refusing_proxy
    process = run_index_command(tmp_path, environment | {"HF_HUB_CACHE": str(tmp_path / "hub")})
    assert requested_hosts and process.returncode == 1
    assert "The first use needs the internet" in process.stderr and "Traceback" not in process.stderr


def test_int8_index_opens_without_onnxruntime(tmp_path, monkeypatch):
    works = {name: Image.effect_mandelbrot((96, 96), (-2, -1.5, x, 1.5), 40) for name, x in {"a": 1, "b": -0.5}.items()}
    fred = Fred(precision="int8").fit(works)
    fred.save(tmp_path / "index")
    expected = fred.attribute(works).scores

    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    result = Fred.load(tmp_path / "index").attribute(works)
    assert result.encoder.precision != "int8"
    np.testing.assert_array_equal(result.scores.argmax("sample"), expected.argmax("sample"))
    with pytest.raises(ValueError, match="needs onnxruntime"):
        Fred(precision="int8")
