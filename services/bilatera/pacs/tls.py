"""DICOM TLS (PS3.15 B.12): version 1.2 or later, with certificates and host names checked."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bilatera.errors import SetupError
from bilatera.pacs.settings import BridgeSettings


class _LateHandshake(ssl.SSLContext):
    """pynetdicom shakes hands in the thread that accepts, where one silent caller would block all others."""

    def wrap_socket(self, sock: socket.socket, *_: Any, **__: Any) -> ssl.SSLSocket:
        return super().wrap_socket(sock, server_side=True, do_handshake_on_connect=False)


def listening_context(settings: BridgeSettings) -> ssl.SSLContext | None:
    if not settings.dicom_tls_cert:
        return None
    context = _LateHandshake(ssl.PROTOCOL_TLS_SERVER)
    with _loading("dicom-tls-cert, dicom-tls-key or dicom-client-ca"):
        context.load_cert_chain(settings.dicom_tls_cert, settings.dicom_tls_key)
        if settings.dicom_client_ca:
            context.load_verify_locations(settings.dicom_client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
    return context


def calling_context(settings: BridgeSettings) -> ssl.SSLContext:
    with _loading("pacs-ca, pacs-cert or pacs-key"):
        context = ssl.create_default_context(cafile=settings.pacs_ca)
        if settings.pacs_cert:
            context.load_cert_chain(settings.pacs_cert, settings.pacs_key)
    return context


@contextmanager
def _loading(names: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError as error:
        raise SetupError(f"{names} cannot be used; give PEM files, and the certificate's own key") from error
