"""Fetches what a user names by URL, within limits, and keeps its secrets out of messages."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from string import punctuation
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote, urlsplit

from multibox.core.errors import MultiboxError, first_line

if TYPE_CHECKING:
    from http.client import HTTPResponse

MAX_DOWNLOAD_BYTES = 100_000_000
DOWNLOAD_SECONDS = 30
_URL = re.compile(r"(rtsps?|rtmps?|https?|udp|tcp|srt)://", re.IGNORECASE)
_HOST = re.compile(r"(\[[^]/@]*\]|[^:/?@]*)(:\d+)?([/?]|$)")
_SECRET_IN_PATH = re.compile(
    r"((?:pass(?:word|wd)?|pwd|pw|token|key|auth|secret)=).*?(?=[&;_][a-z]+=|$)", re.IGNORECASE
)
"""Many recorders take their login in the path, as in `/user=me&password=123&channel=1`."""


def is_url(text: str) -> bool:
    """Return whether the text is the URL of a picture, a video or a stream."""
    return bool(_URL.match(text))


def is_http(text: str) -> bool:
    """Return whether the text is an http or https URL."""
    return text.lower().startswith(("http://", "https://"))


def without_secrets(source: str) -> str:
    """Strip a URL of its password and query, so that it is fit to print and to store."""
    if not is_url(source):
        return source
    scheme, _, rest = source.partition("://")
    # A password may hold any sign, so `me:123/abc@camera` has one, but `cdn:80/icon@2x.png` has
    # none. A lone word before a colon is taken for a host only on the web.
    while "@" in rest:
        host = _HOST.match(rest)
        if host and (is_http(source) or "." in host[1] or not host[2]):
            break
        rest = rest.partition("@")[2]
    return f"{scheme}://" + _SECRET_IN_PATH.sub(r"\1", rest.partition("?")[0])


def download(url: str) -> bytes:
    """Fetch the content of an http or https URL, within the limits of size and time."""
    deadline, size = time.monotonic() + DOWNLOAD_SECONDS, 0
    parts: list[bytes] = []
    with request(url) as response:
        # `response.length` counts down the bytes that the server has promised and not yet sent.
        while size + (response.length or 0) <= MAX_DOWNLOAD_BYTES:
            if not (part := response.read1(1 << 20)):
                if response.length:
                    raise ConnectionError("the connection broke off")
                return b"".join(parts)
            if time.monotonic() > deadline:
                raise TimeoutError(f"it takes more than {DOWNLOAD_SECONDS} seconds")
            parts.append(part)
            size += len(part)
    raise MultiboxError(
        f"{without_secrets(url)}: larger than the limit of {MAX_DOWNLOAD_BYTES / 1e6:g} MB. "
        "Download it, and name the file."
    )


@contextmanager
def request(url: str) -> Iterator["HTTPResponse"]:
    """Send a GET request. Any failure, also while the answer is read, is a `MultiboxError`."""
    import urllib.request as web
    from http.client import HTTPException, InvalidURL

    passwords, opener = web.HTTPPasswordMgrWithDefaultRealm(), web.OpenerDirector()
    # The default opener would also follow a redirect to FTP.
    for handler in (
        web.ProxyHandler(),
        web.HTTPHandler(),
        web.HTTPSHandler(),
        web.UnknownHandler(),
        web.HTTPRedirectHandler(),
        web.HTTPBasicAuthHandler(passwords),
        web.HTTPDigestAuthHandler(passwords),
        web.HTTPErrorProcessor(),
        web.HTTPDefaultErrorHandler(),
    ):
        opener.add_handler(handler)
    opener.addheaders = [("User-Agent", "multibox")]
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        if parts.username:
            passwords.add_password(
                None, host, unquote(parts.username), unquote(parts.password or "")
            )
        path, query = (quote(text, safe=punctuation) for text in (parts.path, parts.query))
        address = parts._replace(netloc=host, path=path, query=query).geturl()
        with opener.open(address, timeout=DOWNLOAD_SECONDS) as response:
            yield response
    except (OSError, HTTPException, ValueError) as error:
        # A malformed URL's own complaint may quote the password.
        malformed = isinstance(error, ValueError | InvalidURL)
        reason = "the URL is not valid" if malformed else first_line(error)
        raise MultiboxError(f"{without_secrets(url)}: cannot download it ({reason})") from None
