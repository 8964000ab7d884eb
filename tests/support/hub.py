"""Hugging Face as a mock under huggingface_hub's own HTTP client, so that no socket is opened."""

import hashlib
import re
from urllib.parse import unquote

import httpx2
from huggingface_hub import constants


class Hub:
    def __init__(self, monkeypatch, cache):
        self.cache, self.requests = cache, []
        self.failure = None
        """An exception, or a status with headers, that every request meets."""
        self._commits, self._revisions = {}, {}
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
        monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", self._answer)

    def push(self, repository, files, revision="main"):
        commit = hashlib.sha1(bytes(len(self._commits))).hexdigest()
        self._commits[commit] = files
        self._revisions.setdefault(repository, {}).update({revision: commit, commit: commit})
        return commit

    def _answer(self, request):
        url = request.url.raw_path.decode()
        if not (match := re.fullmatch("/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", url)):
            return httpx2.Response(404)
        repository, revision, path = map(unquote, match.groups())
        self.requests.append((request.method, revision, path))
        if isinstance(self.failure, Exception):
            raise self.failure
        if self.failure:
            status, headers = self.failure
            return httpx2.Response(status, headers=headers)
        if repository not in self._revisions:
            return httpx2.Response(401, headers={"X-Error-Code": "RepoNotFound"})
        if not (commit := self._revisions[repository].get(revision)):
            return httpx2.Response(404, headers={"X-Error-Code": "RevisionNotFound"})
        if (content := self._commits[commit].get(path)) is None:
            headers = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            return httpx2.Response(404, headers=headers)
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(content).hexdigest()}
        return httpx2.Response(200, headers=headers, content=content)
