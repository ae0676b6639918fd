"""Google's and Azure's own clients against a stand-in on loopback. `make test-slow` installs them."""

import base64
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import web

pytestmark = pytest.mark.slow
BLOB = (
    "<Blob><Name>{}</Name><Properties><Content-Length>5</Content-Length><BlobType>BlockBlob</BlobType></Properties>"
    "<Metadata/></Blob>"
)


def output_of(code, url):
    folder = Path(sys.prefix, "clouds")
    if not folder.is_dir():
        pytest.skip("run: make .venv/clouds")
    key = base64.b64encode(b"dummy").decode()
    options = {
        "gs": {"endpoint_url": url, "token": "anon", "project": "none"},
        "az": {
            "connection_string": f"DefaultEndpointsProtocol=http;AccountName=a;AccountKey={key};BlobEndpoint={url}/a;"
        },
    }
    only_the_stand_in = {"GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false", "NO_GCE_CHECK": "true"}
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(folder)]))
    program = f"import wavefeed as wf\noptions = {options!r}\n{code}"
    run = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | only_the_stand_in | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=60,
    )
    return run.stdout + run.stderr


@pytest.mark.parametrize("protocol", ["gs", "az"])
@pytest.mark.parametrize("status", [401, 403])
@pytest.mark.parametrize("source", ["'{}://corpus/m.jsonl'", "[dict(audio='{}://corpus/a.wav', duration=1)]"])
def test_a_refusal_is_an_error_at_once(tmp_path, cache, protocol, status, source):
    with web.serving(tmp_path) as server:
        server.refuse = lambda request: status
        output = output_of(f"wf.open({source.format(protocol)}, storage_options=options)[0].audio()", server.url)
    assert "access is denied" in output
    assert "Trying again" not in output


def test_a_listing_on_azure_stops_at_its_depth(tmp_path, cache, monkeypatch):
    class Azure(web.Handler):
        def do_GET(self):
            query = parse_qs(urlsplit(self.path).query)
            prefix = query.get("prefix", [""])[0]
            self.server.seen.append((prefix, query.get("delimiter")))
            names = [name for name in ("top/a.wav", "top/deep/b.wav", "top2/c.wav") if name.startswith(prefix)]
            deeper = [name for name in names if "delimiter" in query and "/" in name[len(prefix) :]]
            folders = sorted({name[: name.index("/", len(prefix)) + 1] for name in deeper})
            entries = "".join(f"<BlobPrefix><Name>{folder}</Name></BlobPrefix>" for folder in folders)
            entries += "".join(BLOB.format(name) for name in names if name not in deeper)
            body = f'<EnumerationResults ContainerName="corpus"><Blobs>{entries}</Blobs></EnumerationResults>'
            self.answer(200, f'<?xml version="1.0"?>{body}'.encode(), {"Content-Type": "application/xml"})

    monkeypatch.setattr(web, "Handler", Azure)
    code = "from wavefeed.storage import access, paths\n"
    code += "print(list(paths.files_under(paths.path_of('az://corpus/top', access.Access(options)), deep=False)))"
    with web.serving(tmp_path) as server:
        assert output_of(code, server.url) == "['a.wav']\n"
    assert all(delimiter and "deep" not in prefix for prefix, delimiter in server.seen)
