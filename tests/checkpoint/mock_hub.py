"""A Hugging Face hub on loopback. As on the real one, large files come from another origin."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "owner/model"
LISTING = ""  # stands for a file's name in a request for the list of files


@dataclass
class Request:
    origin: str  # "hub" or "storage"
    method: str
    name: str
    headers: dict


def is_large(name):
    return name.endswith((".safetensors", ".gguf"))


def hash_of(name, contents):
    if is_large(name):
        return hashlib.sha256(contents).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(contents) + contents).hexdigest()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        hub, origin = self.server.hub, self.server.origin
        if self.path.startswith("/api/models/"):
            repository, _, rest = self.path.removeprefix("/api/models/").partition("/revision/")
            revision, name = unquote(rest), LISTING
        else:
            repository, _, rest = self.path[1:].partition("/resolve/")
            revision, name = map(unquote, rest.split("/", 1))
        request = Request(origin, self.command, name, dict(self.headers))
        hub.requests.append(request)
        status, headers, body = hub.intercept(request, hub.answer(request, repository, revision))
        headers.setdefault("Content-Length", len(body))
        self.close_connection = len(body) < headers["Content-Length"]
        try:
            self.send_response(status)
            for key, value in headers.items():
                self.send_header(key, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)
        except ConnectionError:
            self.close_connection = True

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


class MockHub:
    """`intercept(request, (status, headers, body))` may replace any answer."""

    def __init__(self, tls=None):
        self.requests, self.commits, self.refs = [], {}, {}
        self.intercept = lambda request, answer: answer
        self._servers = []
        self.url, self.storage_url = self._serve("hub", tls), self._serve("storage", tls)

    def _serve(self, origin, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        server.hub, server.origin = self, origin
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"

    def stop(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def publish(self, files, revision="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit], self.refs[revision] = files, commit
        return commit

    def downloads(self):
        """The requests that were for a file's contents."""
        gets = (get for get in self.requests if get.method == "GET" and get.name != LISTING)
        return [get for get in gets if is_large(get.name) == (get.origin == "storage")]

    def answer(self, request, repository, revision):
        commit = self.refs.get(revision, revision)
        if repository != REPOSITORY:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if request.name == LISTING:
            siblings = [{"rfilename": name} for name in self.commits[commit]]
            return 200, {}, json.dumps({"sha": commit, "siblings": siblings}).encode()
        contents = self.commits[commit].get(request.name)
        if contents is None:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        etag = f'"{hash_of(request.name, contents)}"'
        headers = {"X-Repo-Commit": commit, "ETag": etag}
        if request.origin == "storage":
            headers = {"ETag": '"of-the-storage"'}
        elif is_large(request.name):
            location = f"{self.storage_url}/{repository}/resolve/{commit}/{request.name}"
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": len(contents)}
            return 302, {"X-Repo-Commit": commit, "Location": location, **linked}, b"moved"
        elif revision != commit:
            location = f"/{repository}/resolve/{commit}/{request.name}"
            return 307, {"X-Repo-Commit": commit, "Location": location}, b"moved"
        if "Range" not in request.headers:
            return 200, headers, contents
        first = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
        headers["Content-Range"] = f"bytes {first}-{len(contents) - 1}/{len(contents)}"
        return 206, headers, contents[first:]
