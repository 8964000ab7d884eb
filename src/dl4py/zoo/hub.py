"""Files on Hugging Face, which huggingface_hub downloads and keeps in its usual cache."""

import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self
from urllib.parse import unquote

from dl4py.errors import ConfigurationError, FormatError

# A revision is written as for huggingface_hub's own file system.
_ADDRESS = re.compile(
    r"hf:(?://)?(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?/(?P<path>.*[^/])"
)
_LINK = re.compile(
    r"https://(?:huggingface|hf)\.co/(?P<repository>[^/]+/[^/]+)/(?:blob|resolve)/"
    r"(?P<revision>[^/]+)/(?P<path>[^?#]+)"
)
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


@dataclass(frozen=True)
class HubFile:
    repository: str
    path: str
    revision: str | None = None
    """A branch, a tag or a commit."""

    @classmethod
    def at(cls, address: str) -> Self:
        if not (match := _ADDRESS.fullmatch(address)):
            raise ConfigurationError(
                f"expected hf:OWNER/REPO/FILE or hf:OWNER/REPO@REVISION/FILE, found {address}"
            )
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], match["path"], revision)

    @staticmethod
    def address_for(link: str) -> str | None:
        """For a file's page or download on the website."""
        if not (match := _LINK.match(link)):
            return None
        revision = "" if match["revision"] == "main" else f"@{match['revision']}"
        return f"hf:{match['repository']}{revision}/{unquote(match['path'])}"

    def __str__(self) -> str:
        return f"hf:{self.repository}{f'@{self.revision}' if self.revision else ''}/{self.path}"

    def beside(self, downloaded: Path, location: str) -> Self:
        """Another file of the same commit as this one's copy, even if the branch has moved on."""
        path = PurePosixPath(self.path)
        snapshot = downloaded.parents[len(path.parts) - 1]
        return replace(
            self, path=posixpath.normpath(path.parent / location), revision=snapshot.name
        )

    def download(self) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.repository, self.path, revision=self.revision))
        except Exception as error:  # those of its HTTP client and of Xet have no base in common
            raise FormatError(f"cannot get {self} from Hugging Face: {self._why(error)}") from error

    def download_if_present(self) -> Path | None:
        """Offline, a file that is not in the cache counts as absent."""
        from huggingface_hub import _CACHED_NO_EXIST, errors, try_to_load_from_cache

        cached = try_to_load_from_cache(self.repository, self.path, revision=self.revision)
        try:
            return None if cached is _CACHED_NO_EXIST else self.download()
        except FormatError as error:
            cause = error.__cause__ and _true_cause(error.__cause__)
            if isinstance(cause, errors.EntryNotFoundError | errors.OfflineModeIsEnabled):
                return None
            raise

    def _why(self, error: BaseException) -> str:
        from huggingface_hub import errors

        match error := _true_cause(error):
            case errors.OfflineModeIsEnabled():
                return "it is not in the cache, and HF_HUB_OFFLINE forbids downloads"
            case errors.GatedRepoError():
                return f"the repository is gated. Ask for access on its page, then {_LOG_IN}"
            case errors.RepositoryNotFoundError():
                return f"the repository is missing or private. For a private one, {_LOG_IN}"
            case errors.DisabledRepoError():
                return "the repository has been disabled"
            case errors.RevisionNotFoundError():
                return f"the repository has no branch, tag or commit {self.revision or 'main'!r}"
            case errors.EntryNotFoundError():
                if self.path.startswith(("blob/", "resolve/")):
                    return "an address has no blob/BRANCH or resolve/BRANCH, as a web link does"
                return f"the repository has no file {self.path!r}"
            case errors.HfHubHTTPError():
                return _answer(error.response.status_code, error.server_message)
        return " ".join(f"{type(error).__name__}: {error}".split())


def _true_cause(error: BaseException) -> BaseException:
    """Most failures come as advice to check the connection, with the true reason as the cause."""
    from huggingface_hub.errors import LocalEntryNotFoundError

    return error.__cause__ or error if isinstance(error, LocalEntryNotFoundError) else error


def _answer(status: int, message: str | None) -> str:
    if status in (401, 403):
        return f"the server refused access ({status}). If that needs a token, {_LOG_IN}"
    if status == 429 or status >= 500:
        return f"the server answered {status}. Try again later"
    advice = message or "Check the address and HF_ENDPOINT"  # with 402, the allowance is used up
    return " ".join(f"the server answered {status}. {advice}".split())
