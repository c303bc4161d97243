"""The phantoms that the frozen files were made from, and a PACS that serves some of them."""

from pydicom.uid import DigitalMammographyXRayImageStorageForPresentation as Mammography
from pynetdicom import AE, evt
from pynetdicom.sop_class import (
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelMove,
    Verification,
)

from tests.support import changed, item, phantom

HOST = "127.0.0.1"
ALL_VIEWS = "L-CC L-MLO R-CC R-MLO"

GOLDEN = {
    "findings": {"spacing_mm": 0.4},
    "no findings": {"spacing_mm": 0.4, "findings": False},
    "fine pixels": {"spacing_mm": 0.2, "seed": 1},
    "coarse pixels, MLO only": {"spacing_mm": 0.8, "seed": 2, "views": "L-MLO R-MLO"},
}

STUDIES = {
    "screened": {},
    "partial": {"views": "R-CC", "findings": False},
    "refused": {"views": "L-CC R-CC"},
    "completed": {"views": "L-CC R-CC"},
    "failed": {"views": "R-CC"},
    "deleted": {"views": "R-CC"},
    "cancelled": {"views": "L-CC"},
    "queued": {"views": "L-CC R-CC"},
    "delivered": {"views": "R-CC"},
    "undelivered": {"views": "L-CC"},
    "waiting": {"views": "L-CC"},
    "pulled": {"views": "R-CC"},
    "not yet pulled": {"views": "L-CC"},
}
"""Add new ones at the end: a study's place here gives its seed and its UIDs."""


def views_of(views=ALL_VIEWS, **options):
    return {name: image for name, image in phantom(**options).items() if name in views}


def uid(name):
    return f"2.25.{101 + list(STUDIES).index(name)}"


def study(name, **options):
    """One of `STUDIES`, with pixels so coarse that its files are small. Options give further images."""
    images = views_of(seed=list(STUDIES).index(name), spacing_mm=1.6, **STUDIES[name] | options)
    first = 11 if options else 1
    for number, image in enumerate(images.values(), first):
        changed(
            image,
            StudyInstanceUID=uid(name),
            SeriesInstanceUID=f"{uid(name)}.{number}",
            SOPInstanceUID=f"{uid(name)}.{number}.1",
        )
    if name == "refused":
        images["R-CC"].PatientID = "SOMEONE-ELSE"
    return images


class Source:
    """Answers C-FIND and C-MOVE by StudyInstanceUID, and lists the studies that were moved."""

    def __init__(self, port, bridge_port):
        self.address, self.moved, self._bridge_port = f"BILATERA@{HOST}:{port}", [], bridge_port
        self._studies = {uid(name): study(name) for name in ("pulled", "not yet pulled")}
        # pynetdicom names itself, not its caller, as a move's originator, so it takes the bridge's title.
        entity = AE("BILATERA")
        entity.add_supported_context(Verification)
        entity.add_supported_context(StudyRootQueryRetrieveInformationModelFind)
        entity.add_supported_context(StudyRootQueryRetrieveInformationModelMove)
        entity.add_requested_context(Mammography)
        handlers = [(evt.EVT_C_FIND, self._find), (evt.EVT_C_MOVE, self._move)]
        self._server = entity.start_server((HOST, port), block=False, evt_handlers=handlers)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()

    def _find(self, event):
        if (wanted := event.identifier.StudyInstanceUID) in self._studies:
            yield 0xFF00, item(QueryRetrieveLevel="STUDY", StudyInstanceUID=wanted, ModalitiesInStudy="MG")

    def _move(self, event):
        self.moved.append(wanted := event.identifier.StudyInstanceUID)
        yield HOST, self._bridge_port
        yield len(self._studies[wanted])
        for image in self._studies[wanted].values():
            yield 0xFF00, image
