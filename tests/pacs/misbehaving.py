"""Peers that misbehave on demand: a sender, a PACS that speaks DIMSE, and one that speaks DICOMweb."""

import io
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pydicom
from pydicom.uid import (
    BreastTomosynthesisImageStorage,
    DigitalMammographyXRayImageStorageForPresentation,
    ExplicitVRLittleEndian,
    KeyObjectSelectionDocumentStorage,
)
from pynetdicom import AE, evt
from pynetdicom.dimse_messages import C_STORE_RQ
from pynetdicom.dimse_primitives import C_STORE
from pynetdicom.dsutils import encode
from pynetdicom.pdu import P_DATA_TF
from pynetdicom.sop_class import (
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelMove,
    Verification,
)

from bilatera.standalone.programs import HOST
from tests.dicom_support import CAD_SR, CAPTURE, GSPS, TID1500
from tests.support import item

HANG = "hang"
"""In place of a status: no answer until the PACS is released, and then a refusal."""
OUT_OF_RESOURCES = 0xA700
_STORED = (0, 0xB000, 0xB006, 0xB007)
SENT_CLASSES = (
    DigitalMammographyXRayImageStorageForPresentation,
    BreastTomosynthesisImageStorage,
    KeyObjectSelectionDocumentStorage,
)


def associate(port):
    entity = AE("SENDER")
    for sop_class in (Verification, *SENT_CLASSES):
        entity.add_requested_context(sop_class, ExplicitVRLittleEndian)
    return entity.associate(HOST, port, ae_title="BILATERA")


def statuses(port, *objects):
    """Send objects in one association, and then C-ECHO."""
    association = associate(port)
    answers = [*map(association.send_c_store, objects), association.send_c_echo()]
    association.release()
    return [answer.Status for answer in answers]


class PartialStore:
    """A C-STORE that stops before its last fragment."""

    def __init__(self, port, dataset):
        self.association, request, message = associate(port), C_STORE(), C_STORE_RQ()
        request.MessageID, request.Priority = 1, 0
        request.AffectedSOPClassUID = dataset.SOPClassUID
        request.AffectedSOPInstanceUID = dataset.SOPInstanceUID
        request.DataSet = io.BytesIO(encode(dataset, False, True))
        message.primitive_to_message(request)
        contexts = {one.abstract_syntax: one.context_id for one in self.association.accepted_contexts}
        *fragments, _ = message.encode_msg(contexts[dataset.SOPClassUID], 16_384)
        for fragment in fragments:
            self.association.dul.socket.socket.sendall(P_DATA_TF(fragment).encode())

    def abort(self):
        self.association.abort()

    def drop(self):
        """End the connection without a word."""
        self.association.dul.socket.close()


class _Pacs:
    """`answer(dataset)` gives the status of each object that is offered."""

    def __init__(self, *studies):
        self.studies = {next(iter(one.values())).StudyInstanceUID: list(one.values()) for one in studies}
        self.offers, self.objects, self.queries = [], [], []
        self.answer, self.refused_keys = lambda _: 0, set()
        self.stuck = set()
        """The studies that it does not send, and the values that it does not look up, until released."""
        self.released = threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()

    def classes(self, uid):
        return sorted(one.SOPClassUID for one in self.objects if one.StudyInstanceUID == uid)

    def recover(self):
        self.answer, self.stuck = lambda _: 0, set()
        released, self.released = self.released, threading.Event()
        released.set()

    def _offer(self, dataset):
        released = self.released
        self.offers.append(dataset)
        if (status := self.answer(dataset)) == HANG:
            released.wait()
            return OUT_OF_RESOURCES
        if status in _STORED:
            self.objects.append(dataset)
        return status

    def _matches(self, keys):
        """None if it refuses a key. It matches on one date, or a range of them, and on a UID."""
        self.queries.append(keys)
        if self.refused_keys & keys.keys():
            return None
        if keys.get("AccessionNumber") in self.stuck:
            self.released.wait()
        first, _, last = keys.get("StudyDate", "0-9").partition("-")
        return [
            item(
                **{name: image.get(name) for name in ("AccessionNumber", "StudyDate", "StudyTime")},
                StudyInstanceUID=uid,
                ModalitiesInStudy=image.Modality,
            )
            for uid, (image, *_) in self.studies.items()
            if first <= image.StudyDate <= (last or first) and keys.get("StudyInstanceUID", uid) == uid
        ]


class DimsePacs(_Pacs):
    def __init__(self, *studies, port=0, bridge_port=0, classes=(CAD_SR, TID1500, CAPTURE, GSPS)):
        super().__init__(*studies)
        self.moves = []
        # pynetdicom names itself, not its caller, as a move's originator, so it takes the bridge's title.
        entity, self._bridge_port = AE("BILATERA"), bridge_port
        entity.maximum_associations, entity.maximum_pdu_size, entity.network_timeout = 100, 1 << 20, None
        find, move = StudyRootQueryRetrieveInformationModelFind, StudyRootQueryRetrieveInformationModelMove
        for sop_class in (Verification, find, move, *classes):
            entity.add_supported_context(sop_class, ExplicitVRLittleEndian)
        entity.add_requested_context(SENT_CLASSES[0], ExplicitVRLittleEndian)
        handlers = [
            (evt.EVT_C_STORE, lambda event: self._offer(event.dataset)),
            (evt.EVT_C_FIND, self._find),
            (evt.EVT_C_MOVE, self._move),
        ]
        self._server = entity.start_server((HOST, port), False, None, handlers)
        self.address = f"BILATERA@{HOST}:{self._server.server_address[1]}"

    def _find(self, event):
        keys = {one.keyword: str(one.value) for one in event.identifier if one.value}
        matches = self._matches(keys)
        yield from [(0xC000, None)] if matches is None else ((0xFF00, match) for match in matches)

    def _move(self, event):
        uid, stuck, released = event.identifier.StudyInstanceUID, self.stuck, self.released
        self.moves.append(uid)
        if uid in stuck:
            released.wait()
        yield HOST, self._bridge_port
        yield len(self.studies[uid])
        for image in self.studies[uid]:
            yield 0xFF00, image


class WebPacs(_Pacs):
    """It answers STOW-RS as Azure does, and pages its matches by two. A stuck study's images trickle."""

    def __init__(self, *studies):
        super().__init__(*studies)
        pacs = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                content = body.partition(b"\r\n\r\n")[2].rpartition(b"\r\n--")[0]
                self.reply(*pacs._store(pydicom.dcmread(io.BytesIO(content))))

            def do_GET(self):
                url = urlsplit(self.path)
                _, _, *names = url.path.split("/")
                if not names:
                    self.reply(*pacs._search(dict(parse_qsl(url.query))))
                elif names[-1] == "metadata":
                    images = pacs.studies[names[0]]
                    self.reply(200, [image[:0x00290000].to_json_dict() for image in images])
                else:
                    (image,) = [one for one in pacs.studies[names[0]] if names[-1] == one.SOPInstanceUID]
                    image.save_as(file := io.BytesIO(), enforce_file_format=True)
                    body = b"--part\r\n\r\n" + file.getvalue() + b"\r\n--part--"
                    self.send(200, "multipart/related; boundary=part", body, slow=names[0] in pacs.stuck)

            def reply(self, status, content):
                self.send(status, "application/dicom+json", json.dumps(content).encode())

            def send(self, status, media_type, body, *, slow=False):
                released = pacs.released
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", media_type)
                    self.send_header("Content-Length", str(len(body)))
                    self.end_headers()
                    while slow and not released.wait(0.2):
                        self.wfile.write(body[:1])
                        body = body[1:]
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.address = f"http://{HOST}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        super().__exit__()
        self._server.server_close()

    def _store(self, dataset):
        """A status from 400 to 599 is HTTP's."""
        status, instance = self._offer(dataset), item(ReferencedSOPInstanceUID=dataset.SOPInstanceUID)
        if 400 <= status < 600:
            return status, {}
        if status in _STORED:
            instance.WarningReason = status or None
            return 202 if status else 200, item(ReferencedSOPSequence=[instance]).to_json_dict()
        instance.FailureReason = status
        return 409, item(FailedSOPSequence=[instance]).to_json_dict()

    def _search(self, query):
        offset = int(query.pop("offset", 0))
        if (matches := self._matches(query)) is None:
            return 400, "unsupported search parameter"
        return 200, [match.to_json_dict() for match in matches[offset : offset + 2]]
