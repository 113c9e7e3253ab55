"""A stand-in for the Hugging Face hub on loopback. As there, large files are redirected to a second host."""

import hashlib
import json
import threading
from collections import namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

REPO = "acme/model"

Seen = namedtuple("Seen", "host method path range authorization")


def is_large(name):
    return name.endswith((".gguf", ".safetensors"))


def checksum(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def reply(self, status, headers=None, body=b"", keep=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:keep])
        self.close_connection |= keep is not None

    def do_GET(self):
        hub, path = self.server.hub, unquote(self.path.split("?")[0])
        host = "hub" if self.server is hub.front else "storage"
        hub.seen.append(Seen(host, self.command, path, self.headers["Range"], self.headers["Authorization"]))
        files = f"/{REPO}/resolve/"
        if hub.outages:
            self.reply(hub.outages.pop(), body=b"Try later")
        elif host == "storage":
            self.send_file(hub, path[1:], {"ETag": '"not-the-checksum"'})
        elif path.startswith("/api/models/acme/old-name") or path.startswith("/acme/old-name"):
            self.reply(307, {"Location": self.path.replace("acme/old-name", REPO)})
        elif path == f"/api/models/{REPO}":
            listing = {"id": REPO, "sha": hub.commit, "siblings": [{"rfilename": name} for name in hub.files]}
            self.reply(200, body=json.dumps(listing).encode() if hub.listing is None else hub.listing)
        elif not path.startswith(files):
            self.reply(401, {"X-Error-Code": "RepoNotFound"})
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.reply(401, {"X-Error-Code": "GatedRepo"})
        else:
            self.resolve(hub, path.removeprefix(files).split("/", 1)[1])

    do_HEAD = do_GET

    def resolve(self, hub, name):
        content = hub.files[name]
        etag = f'"{hub.etag or checksum(name, content)}"'
        headers = {"X-Repo-Commit": hub.commit}
        if is_large(name):
            location = f"http://localhost:{hub.storage.server_port}/{quote(name)}"
            self.reply(302, headers | {"Location": location, "X-Linked-Etag": etag, "X-Linked-Size": len(content)})
        else:
            self.send_file(hub, name, headers | {"ETag": etag})

    def send_file(self, hub, name, headers):
        hub.gate.wait()
        content = hub.sent_instead.get(name, hub.files[name])
        if self.headers["Range"] and hub.honours_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").split("-")[0])
            headers |= {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"}
            self.reply(206, headers, content[start:], hub.cut_after)
        else:
            self.reply(200, headers, content, hub.cut_after)


class FakeHub:
    """Serves one repository, REPO. A test sets the fields."""

    def __init__(self, tls=None):
        self.files = {}
        self.commit = "1" * 40
        self.token = None  # Makes the repository gated.
        self.outages = []  # Statuses for the next requests.
        self.cut_after = None  # Bytes of each file response, after which the connection drops.
        self.honours_ranges = True
        self.sent_instead = {}
        self.etag = None
        self.listing = None
        self.gate = threading.Event()  # Files wait while it is clear.
        self.gate.set()
        self.seen = []
        self.front, self.storage = self._listen(tls), self._listen(None)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.front.server_port}"

    def _listen(self, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub = self
        server.handle_error = lambda *arguments: None  # Clients hang up on purpose.
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def close(self):
        self.gate.set()
        for server in (self.front, self.storage):
            server.shutdown()
            server.server_close()

    def environment(self, home):
        """Points a client at this hub, with an empty cache and none of the user's settings."""
        unset = "HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_OFFLINE"
        return dict.fromkeys(unset.split(), "") | {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "no_proxy": "*"}

    def downloads(self):
        return [seen for seen in self.seen if seen.host == "storage" and seen.method == "GET"]
