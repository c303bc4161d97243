"""A simple PACS: it holds studies, sends and serves them, and notes every result that it is given."""

import time
from dataclasses import dataclass, field

from pydicom.uid import (
    ComprehensiveSRStorage,
    DigitalMammographyXRayImageStorageForPresentation,
    ExplicitVRLittleEndian,
    KeyObjectSelectionDocumentStorage,
)
from pynetdicom import AE, evt
from pynetdicom.sop_class import (
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelMove,
    Verification,
)

from bilatera.standalone.programs import HOST
from tests.support import item

OUT_OF_RESOURCES = 0xA700


@dataclass
class HeldStudy:
    filing: dict
    images: dict = field(default_factory=dict)
    """The present ones, by SOPInstanceUID."""
    rejected: list = field(default_factory=list)
    retired: dict = field(default_factory=dict)
    """When the bridge was told that each earlier PatientID is wrong."""
    absences: list = field(default_factory=list)
    """Each image that left, with when the bridge was told, and when it began to come back."""
    deleted: set | None = None
    """While it is deleted from the service: the instances that it then had."""
    deleted_at: float = 0
    received: list = field(default_factory=list)
    """Each result, after the two times between which the bridge decided to send it."""

    @property
    def uid(self):
        return self.filing["StudyInstanceUID"]


class Pacs:
    def __init__(self, port, bridge_port):
        self.address, self.studies, self.full = f"BILATERA@{HOST}:{port}", {}, False
        self._port, self._bridge_port, self._server = port, bridge_port, None
        # pynetdicom names itself, not its caller, as a move's originator, so it takes the bridge's title.
        self._entity = AE("BILATERA")
        for sop_class in (
            Verification,
            ComprehensiveSRStorage,
            StudyRootQueryRetrieveInformationModelFind,
            StudyRootQueryRetrieveInformationModelMove,
        ):
            self._entity.add_supported_context(sop_class)
        for sop_class in (
            DigitalMammographyXRayImageStorageForPresentation,
            KeyObjectSelectionDocumentStorage,
        ):
            self._entity.add_requested_context(sop_class, ExplicitVRLittleEndian)

    def start(self):
        self.full = False
        handlers = [
            (evt.EVT_REQUESTED, self._answered),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_C_FIND, self._find),
            (evt.EVT_C_MOVE, self._move),
        ]
        self._server = self._server or self._entity.start_server((HOST, self._port), False, None, handlers)

    def stop(self):
        if self._server:
            self._server.shutdown()
        self._server = None

    def send(self, objects):
        """In one association. Returns when each was acknowledged, by SOPInstanceUID."""
        association = self._entity.associate(HOST, self._bridge_port, ae_title="BILATERA")
        times = {}
        for dataset in objects:
            assert association.send_c_store(dataset).Status == 0
            times[dataset.SOPInstanceUID] = time.monotonic()
        association.release()
        return times

    def _answered(self, event):
        event.assoc.answered_at = time.monotonic()

    def _store(self, event):
        if not self.full:
            self.studies[event.dataset.StudyInstanceUID].received.append(
                (event.assoc.answered_at, time.monotonic(), event.dataset)
            )
        self._answered(event)
        return OUT_OF_RESOURCES if self.full else 0

    def _find(self, event):
        uid = event.identifier.StudyInstanceUID
        yield 0xFF00, item(QueryRetrieveLevel="STUDY", StudyInstanceUID=uid, ModalitiesInStudy="MG")

    def _move(self, event):
        images = list(self.studies[event.identifier.StudyInstanceUID].images.values())
        yield HOST, self._bridge_port
        yield len(images)
        for image in images:
            yield 0xFF00, image
