import os

# Where Debian, Fedora, openSUSE, and Alpine and macOS keep the certificates that they trust.
CERTIFICATE_FILES = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
]


def environment() -> dict[str, bytes]:
    """The process's variables. A wheel's libcurl knows only where its builder's system keeps certificates."""
    variables = {name: os.fsencode(value) for name, value in os.environ.items()}
    certificates = next(filter(os.path.isfile, CERTIFICATE_FILES), None)
    if certificates and not variables.get("SSL_CERT_FILE"):
        variables["SSL_CERT_FILE"] = certificates.encode()
    return variables
