"""Lets all direct connections share one TLS context.

Requests reads the trusted certificates again for each connection. A diagnosis opens dozens, and
each reading takes about 20 ms of CPU.
"""

from functools import cache
from pathlib import Path
from ssl import SSLContext
from threading import Lock
from typing import Any

from requests import PreparedRequest
from requests.adapters import HTTPAdapter
from requests.utils import DEFAULT_CA_BUNDLE_PATH, select_proxy
from urllib3.util import create_urllib3_context

_LOADING = Lock()


class SharedTlsAdapter(HTTPAdapter):
    """Verifies servers as `HTTPAdapter` does. It leaves proxies and client certificates to that."""

    def get_connection_with_tls_context(
        self,
        request: PreparedRequest,
        verify: Any,
        proxies: dict[str, str] | None = None,
        cert: Any = None,
    ) -> Any:
        """Return the pool of connections for a request."""
        url = request.url or ""
        context = None
        if url.startswith("https:") and verify and not cert and not select_proxy(url, proxies):
            with _LOADING:
                context = _load_context(DEFAULT_CA_BUNDLE_PATH if verify is True else verify)
        if context is None:
            return super().get_connection_with_tls_context(request, verify, proxies, cert)
        options = {"ssl_context": context, "cert_reqs": "CERT_REQUIRED"}
        return self.poolmanager.connection_from_url(url, pool_kwargs=options)

    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Tell a pool which certificates to trust, unless its context already has them."""
        if "ssl_context" not in conn.conn_kw:
            super().cert_verify(conn, url, verify, cert)


@cache
def _load_context(bundle: str) -> SSLContext | None:
    """Return a context that trusts the bundle, or None if that is not a readable file."""
    context = create_urllib3_context()
    try:
        context.load_verify_locations(Path(bundle))
    except OSError:
        # Requests then reads it as a folder, or reports the problem.
        return None
    return context
