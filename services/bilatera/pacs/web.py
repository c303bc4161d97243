"""Calls a PACS with QIDO-RS, WADO-RS and STOW-RS."""

import base64
import secrets
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests
from dicomweb_client.web import DICOMwebClient
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian
from urllib3.exceptions import MaxRetryError

from bilatera.dicom.dataset import text, values
from bilatera.dicom.kind import is_mammography
from bilatera.errors import InputError, Outage, SetupError
from bilatera.pacs.addresses import WebAddress
from bilatera.pacs.arrivals import Arrivals
from bilatera.pacs.peer import MAX_MATCHES, RETURN_KEYS, Matches, NoAnswer, Refusal
from bilatera.pacs.settings import BridgeSettings

_PAGE = 100
_TIMEOUT_S = (15, 600)
_TRANSIENT, _UNANSWERED = (408, 429, 503), (502, 504)


class _Session(requests.Session):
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
        with self._calling(SetupError) as session:
            while len(studies) < enough:
                page = self._client(session).search_for_studies(
                    limit=min(_PAGE, enough), offset=offset, fields=RETURN_KEYS, search_filters=dict(keys)
                )
                found = {text(study, "StudyInstanceUID"): study for study in map(_dataset, page)}
                if found.keys() <= studies.keys():
                    # A full page over again is from a server that cannot page.
                    return Matches(list(studies.values()), len(page) == _PAGE)
                studies |= found
                offset += len(page)
        return Matches(list(studies.values()), True)

    def retrieve(self, uid: str) -> int:
        """Only single mammograms are downloaded. Of all else, the metadata says enough."""
        with self._calling(InputError) as session:
            client = self._client(session)
            instances = list(map(_dataset, client.retrieve_study_metadata(uid)))
            for instance in instances:
                if is_mammography(instance) and int(instance.get("NumberOfFrames") or 1) == 1:
                    series, image = (text(instance, f"{level}InstanceUID") for level in ("Series", "SOP"))
                    self._take(client.retrieve_instance(uid, series, image))
                else:
                    instance.SpecificCharacterSet = "ISO_IR 192"
                    instance.preamble, instance.file_meta = bytes(128), FileMetaDataset()
                    instance.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
                    self._take(instance)
        return len(instances)

    def store(self, files: Iterable[Path]) -> Iterator[Refusal | None]:
        for file in files:
            boundary = secrets.token_hex(16)
            opening, closing = (
                f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n",
                f"\r\n--{boundary}--\r\n",
            )
            headers = {
                "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
                "Accept": "application/dicom+json",
            }
            try:
                with self._calling(InputError) as session:
                    body = opening.encode() + file.read_bytes() + closing.encode()
                    reply = session.post(f"{self._url}/studies", body, headers=headers, timeout=_TIMEOUT_S)
                    reply.raise_for_status()
                    # PS3.18 10.5.3.3. A login page, or a list of failures, may come with a good status too.
                    stored = file.stem in [
                        text(instance, "ReferencedSOPInstanceUID")
                        for instance in values(_dataset(reply.json()), "ReferencedSOPSequence")
                    ]
                yield None if stored else Refusal("its answer to STOW-RS does not list the object as stored")
            except InputError as error:
                yield Refusal(str(error), may_be_stored=not isinstance(error.__cause__, requests.HTTPError))

    def _take(self, instance: Dataset) -> None:
        with tempfile.NamedTemporaryFile(delete=False) as file:
            path = Path(file.name)
        try:
            instance.save_as(path)
            self._arrivals.take(path, text(instance, "SOPClassUID"), pulled=True)
        finally:
            path.unlink(missing_ok=True)

    def _client(self, session: requests.Session) -> DICOMwebClient:
        client = DICOMwebClient(self._url, session, permissive_uid=True, timeout=_TIMEOUT_S)
        client.set_http_retry_params(retry=False)
        return client

    @contextmanager
    def _calling(self, fault: type[InputError | SetupError]) -> Iterator[requests.Session]:
        """A session that goes to this address alone: through no proxy, and after no redirect."""
        settings, url = self._settings, self._url
        with _Session() as session:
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
                    raise NoAnswer(f"{url} answers {status}") from error
                raise (Outage if status in _TRANSIENT else fault)(f"{url} answers {status}") from error
            except requests.exceptions.SSLError as error:
                raise Outage(f"TLS with {url} failed; check pacs-ca, pacs-cert and pacs-key") from error
            except (
                requests.ConnectionError,
                requests.Timeout,
                requests.exceptions.ChunkedEncodingError,
            ) as error:
                # urllib3 gives up in this way only if it could not connect.
                connected = not any(isinstance(cause, MaxRetryError) for cause in error.args)
                raise (NoAnswer if connected else Outage)(f"{url} does not answer") from error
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


def _dataset(attributes: dict[str, Any]) -> Dataset:
    """Without the bulk data, whose addresses are the server's to choose."""
    public = {
        tag: value for tag, value in attributes.items() if int(tag[:4], 16) % 2 == 0 and tag[:4] != "0002"
    }
    return Dataset.from_json(public, lambda *_: None)
