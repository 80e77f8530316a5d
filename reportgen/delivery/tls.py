"""The certificate authorities that every delivery channel trusts."""

import os
import ssl
from contextlib import suppress
from pathlib import Path

lazy import certifi

from reportgen.errors import OptionError, quote_text


def create_ssl_context() -> ssl.SSLContext:
    """Return a verifying context that trusts the system's authorities, certifi's, and those in SSL_CERT_FILE."""
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())
    if private_path := os.environ.get("SSL_CERT_FILE"):
        # OpenSSL has read SSL_CERT_FILE instead of the system's bundle, which may not exist.
        with suppress(OSError):
            context.load_verify_locations(ssl.get_default_verify_paths().openssl_cafile)
        try:
            if Path(private_path).is_dir():
                context.load_verify_locations(capath=private_path)
            else:
                context.load_verify_locations(cafile=private_path)
        except OSError:
            raise OptionError(
                f"SSL_CERT_FILE is {quote_text(private_path, 300)}, which is not a readable file of PEM certificates. "
                "Correct it, or unset it."
            ) from None
    return context
