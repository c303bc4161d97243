"""Calls a PACS with QIDO-RS, WADO-RS and STOW-RS."""

import base64
import io
import secrets
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from dicomweb_client.web import DICOMwebClient
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian
from requests.exceptions import ChunkedEncodingError
from urllib3.exceptions import MaxRetryError

from bilatera.dicom.dataset import text, values
from bilatera.dicom.kind import is_mammography
from bilatera.errors import InputError, Outage, SetupError
from bilatera.pacs.addresses import WebAddress
from bilatera.pacs.arrivals import Arrivals
from bilatera.pacs.incoming import Transfer
from bilatera.pacs.peer import (
    DUPLICATE_INSTANCE,
    MAX_MATCHES,
    RETURN_KEYS,
    Matches,
    QueryRefused,
    Refusal,
    Stored,
    is_out_of_resources,
)
from bilatera.pacs.settings import BridgeSettings

_PAGE = 100
_CONNECT_S = 15
_TRANSIENT, _UNANSWERED = (408, 429, 503), (502, 504)
_QUERY_REFUSED = (400, 422, 501)
# The second is Azure's. Its 45071 is for an instance that is not whole.
_ALREADY_STORED = (DUPLICATE_INSTANCE, 45070)


class _NoAnswer(Outage):
    """A request went out, so the PACS may have acted on it."""


class _Busy(Outage):
    """The PACS has turned a request down for now."""


class _Session(requests.Session):
    def __init__(self, timeout_s: float) -> None:
        super().__init__()
        self._timeout_s = timeout_s

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        """The time limit of requests is for each read, so a body that trickles would have none."""
        ends_at = time.monotonic() + self._timeout_s
        options.update(stream=True, timeout=(_CONNECT_S, self._timeout_s))
        reply = super().send(request, **options)
        timer = threading.Timer(ends_at - time.monotonic(), reply.raw.shutdown)
        timer.daemon = True
        timer.start()
        try:
            reply.content  # noqa: B018
        finally:
            timer.cancel()
        if time.monotonic() >= ends_at:
            raise requests.Timeout
        return reply

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """A query may hold a plain slash (RFC 3986, 3.4), and Orthanc 1.10 decodes no escaped one."""
        path, mark, query = str(request.url).partition("?")
        request.url = path + mark + query.replace("%2F", "/")
        return super().prepare_request(request)


class WebPeer:
    moves = False

    def __init__(self, address: WebAddress, settings: BridgeSettings, arrivals: Arrivals) -> None:
        self._url, self._settings, self._arrivals = address.url, settings, arrivals
        self._authorization()

    def find(self, keys: Mapping[str, str], *, enough: int = MAX_MATCHES) -> Matches:
        """A server may cap its pages, so only a page with nothing new ends the list."""
        studies: dict[str, Dataset] = {}
        offset = 0
        with self._calling(SetupError, self._settings.pacs_timeout_s) as session:
            while len(studies) < enough:
                page = self._client(session).search_for_studies(
                    limit=min(_PAGE, enough), offset=offset, fields=RETURN_KEYS, search_filters=dict(keys)
                )
                found = {text(study, "StudyInstanceUID"): study for study in map(_dataset, page)}
                if found.keys() <= studies.keys():
                    # A full page over again is from a server that cannot page.
                    return Matches(list(studies.values()), len(page) == _PAGE, paged=not page)
                studies |= found
                offset += len(page)
        return Matches(list(studies.values()), True)

    def retrieve(self, uid: str) -> int:
        """Only single mammograms are downloaded. Of all else, the metadata says enough."""
        with self._calling(InputError, self._settings.retrieve_timeout_s) as session:
            client = self._client(session)
            instances = list(map(_dataset, client.retrieve_study_metadata(uid)))
            for instance in instances:
                if is_mammography(instance) and int(instance.get("NumberOfFrames") or 1) == 1:
                    series, image = (text(instance, f"{level}InstanceUID") for level in ("Series", "SOP"))
                    try:
                        self._take(client.retrieve_instance(uid, series, image))
                    except (requests.ConnectionError, requests.Timeout, ChunkedEncodingError):
                        self._arrivals.note_broken(sender=self._url)
                        raise
                else:
                    instance.SpecificCharacterSet = "ISO_IR 192"
                    instance.preamble, instance.file_meta = bytes(128), FileMetaDataset()
                    instance.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
                    self._take(instance)
        return len(instances)

    def store(self, files: Iterable[Path]) -> Iterator[Stored | Refusal]:
        for file in files:
            try:
                yield self._store(file)
            except _NoAnswer as error:
                yield Refusal(str(error), may_be_stored=True, passing=True)
            except _Busy as error:
                # It may say so for one type of object for ever, as with C-STORE's "out of resources".
                yield Refusal(str(error), passing=True)
                return
            except InputError as error:
                yield Refusal(str(error), may_be_stored=not isinstance(error.__cause__, requests.HTTPError))

    def _store(self, file: Path) -> Stored | Refusal:
        boundary = secrets.token_hex(16)
        opening, closing = (
            f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n",
            f"\r\n--{boundary}--\r\n",
        )
        headers = {
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
            "Accept": "application/dicom+json",
        }
        with self._calling(InputError, self._settings.pacs_timeout_s) as session:
            body = opening.encode() + file.read_bytes() + closing.encode()
            reply = session.post(f"{self._url}/studies", body, headers=headers)
            if reply.status_code == HTTPStatus.CONFLICT:
                with suppress(ValueError, TypeError, AttributeError, KeyError):
                    if answer := _answer(_dataset(reply.json()), file.stem):
                        return answer
            reply.raise_for_status()
            # A login page, or a list of failures, may come with a good status too.
            answer = _answer(_dataset(reply.json()), file.stem)
        return answer or Refusal("its answer to STOW-RS does not list the object as stored")

    def _take(self, instance: Dataset) -> None:
        instance.save_as(content := io.BytesIO())
        (transfer := Transfer(self._arrivals.incoming)).write(content.getvalue())
        self._arrivals.take(transfer, text(instance, "SOPClassUID"), pulled=True)

    def _client(self, session: requests.Session) -> DICOMwebClient:
        client = DICOMwebClient(self._url, session, permissive_uid=True)
        client.set_http_retry_params(retry=False)
        return client

    @contextmanager
    def _calling(self, fault: type[InputError | SetupError], timeout_s: float) -> Iterator[requests.Session]:
        """A session that goes to this address alone: through no proxy, and after no redirect."""
        settings, url = self._settings, self._url
        with _Session(timeout_s) as session:
            session.trust_env, session.max_redirects = False, 0
            session.verify = str(settings.pacs_ca) if settings.pacs_ca else True
            session.cert = (str(settings.pacs_cert), str(settings.pacs_key)) if settings.pacs_cert else None
            session.headers.update(self._authorization())
            try:
                yield session
            except requests.TooManyRedirects as error:
                raise SetupError(f"{url} redirects; give the address that it redirects to") from error
            except requests.HTTPError as error:
                status = error.response.status_code if error.response is not None else 0
                if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                    raise SetupError(f"{url} answers {status}; check web-credentials-file") from error
                if status in _UNANSWERED:
                    raise _NoAnswer(f"{url} answers {status}") from error
                if status in _QUERY_REFUSED and fault is SetupError:
                    raise QueryRefused(f"{url} answers {status}") from error
                raise (_Busy if status in _TRANSIENT else fault)(f"{url} answers {status}") from error
            except requests.exceptions.SSLError as error:
                raise Outage(f"TLS with {url} failed; check pacs-ca, pacs-cert and pacs-key") from error
            except (requests.ConnectionError, requests.Timeout, ChunkedEncodingError) as error:
                # urllib3 gives up in this way only if it could not connect.
                connected = not any(isinstance(cause, MaxRetryError) for cause in error.args)
                raise (_NoAnswer if connected else Outage)(f"{url} does not answer") from error
            except (InputError, SetupError):
                raise
            except Exception as error:  # An answer can be malformed in every way.
                if isinstance(error, OSError) and error.errno:
                    raise
                raise fault(f"the answer of {url} cannot be read ({type(error).__name__})") from error

    def _authorization(self) -> dict[str, str]:
        """Read at each call, so that a token can be renewed."""
        path = self._settings.web_credentials_file
        for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines() if path else (), 1):
            url, secret = (*line.strip().split(maxsplit=1), "", "")[:2]
            if url and not url.startswith("#") and not (secret.startswith("Bearer ") or ":" in secret):
                raise SetupError(f"{path} line {number}: write `URL USER:PASSWORD` or `URL Bearer TOKEN`")
            if url.rstrip("/") == self._url:
                basic = f"Basic {base64.b64encode(secret.encode()).decode()}"
                return {"Authorization": secret if secret.startswith("Bearer ") else basic}
        return {}


def _answer(response: Dataset, instance_uid: str) -> Stored | Refusal | None:
    """What a Store Instances Response says of an object (PS3.18 I.1), if it names it."""
    for instance in values(response, "FailedSOPSequence"):
        if text(instance, "ReferencedSOPInstanceUID") == instance_uid:
            reason = int(instance.get("FailureReason") or 0)
            words = f"STOW-RS ended with failure reason {reason} ({reason:04X})"
            if reason in _ALREADY_STORED:
                return Stored(words, duplicate=True)
            return Refusal(words, passing=is_out_of_resources(reason))
    for instance in values(response, "ReferencedSOPSequence"):
        if text(instance, "ReferencedSOPInstanceUID") == instance_uid:
            reason = int(instance.get("WarningReason") or 0)
            return Stored(f"STOW-RS ended with warning reason {reason} ({reason:04X})" if reason else "")
    return None


def _dataset(attributes: dict[str, Any]) -> Dataset:
    """Without the bulk data, whose addresses are the server's to choose."""
    public = {
        tag: value for tag, value in attributes.items() if int(tag[:4], 16) % 2 == 0 and tag[:4] != "0002"
    }
    return Dataset.from_json(public, lambda *_: None)
