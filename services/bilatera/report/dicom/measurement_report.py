"""The measurement report (PS3.16 TID 1500), which research viewers such as OHIF read."""

from collections.abc import Iterator

import numpy as np
from highdicom import sr
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import ComprehensiveSRStorage

from bilatera import RESEARCH_NOTICE
from bilatera.report import words
from bilatera.report.dicom import concepts, statements
from bilatera.report.dicom.instance import Subject, item, new_document
from bilatera.report.dicom.revision import Kind
from bilatera.report.dicom.statements import Verdict
from bilatera.study.study import derived_uid
from bilatera.v1 import result_pb2 as pb

_SCHEME = "99BILATERA"
_LATERALITIES = {
    pb.SIDE_LEFT: codes.SCT.Left,
    pb.SIDE_RIGHT: codes.SCT.Right,
    pb.SIDE_UNSPECIFIED: codes.SCT.Bilateral,
}


def measurement_report(subject: Subject) -> Dataset:
    device = sr.DeviceObserverIdentifyingAttributes(uid=derived_uid("Bilatera"), name="Bilatera")
    (root,) = sr.MeasurementReport(
        observation_context=sr.ObservationContext(
            observer_device_context=sr.ObserverContext(codes.DCM.Device, device)
        ),
        procedure_reported=codes.SCT.Mammography,
        imaging_measurements=[
            group for verdict in statements.verdicts(subject.result) for group in _groups(subject, verdict)
        ],
    )
    comments = sr.ContainerContentItem(
        Code("C0034375", "UMLS", "Qualitative Evaluations"),
        is_content_continuous=False,
        relationship_type="CONTAINS",
    )
    comments.ContentSequence = sr.ContentSequence(
        [
            sr.TextContentItem(codes.DCM.Comment, paragraph, "CONTAINS")
            for paragraph in statements.paragraphs(subject.result, subject.revision)
        ]
    )
    root.ContentSequence.append(comments)
    report = new_document(subject, Kind.TID1500, ComprehensiveSRStorage, root)
    report.CodingSchemeIdentificationSequence = [
        item(CodingSchemeDesignator=_SCHEME, CodingSchemeName="Bilatera's own terms")
    ]
    return report


def _groups(
    subject: Subject, verdict: Verdict
) -> Iterator[sr.MeasurementsAndQualitativeEvaluations | sr.PlanarROIMeasurementsAndQualitativeEvaluations]:
    """Yield a measurement group for the breast (TID 1501), then one for each mark (TID 1410)."""
    breast, result = verdict.breast, subject.result
    algorithm = sr.AlgorithmIdentification(
        verdict.algorithm,
        result.software_version,
        parameters=[f"Bundle {statements.bundle_name(result)}", RESEARCH_NOTICE],
    )
    site = [sr.FindingSite(codes.SCT.Breast, laterality=_LATERALITIES[verdict.side])]
    flag = "flagged" if breast.flagged else "not flagged"
    prediction = flag if verdict.succeeded else words.standing(breast)
    score = _term("score") if verdict.succeeded else _term("raw score", "Unvalidated score")
    measurements = [sr.Measurement(_term(one.name), one.value, codes.UCUM.NoUnits) for one in breast.values]
    if breast.HasField("score"):
        measurements.insert(0, sr.Measurement(score, breast.score, codes.UCUM.NoUnits))
    evaluations = [sr.QualitativeEvaluation(_term("call"), _term(prediction))]
    if breast.category:
        evaluations.append(
            sr.QualitativeEvaluation(_term("category"), _term(breast.category, breast.category))
        )
    yield sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(subject.uid(verdict.title), verdict.title),
        algorithm_id=algorithm,
        finding_sites=site,
        measurements=measurements,
        qualitative_evaluations=evaluations,
        source_images=[
            sr.SourceImageForMeasurementGroup(image.SOPClassUID, image.SOPInstanceUID)
            for image in subject.images_of(verdict)
        ],
    )
    for number, mark in enumerate(verdict.marks, 1):
        if image := subject.image(mark.image_id):
            yield sr.PlanarROIMeasurementsAndQualitativeEvaluations(
                sr.TrackingIdentifier(subject.uid(verdict.title, number), f"{verdict.title}, mark {number}"),
                referenced_region=sr.ImageRegion(
                    "POLYLINE" if mark.outline else "POINT",
                    np.array(concepts.outline(mark) or [concepts.point(mark)]),
                    sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID),
                ),
                finding_type=concepts.finding(verdict.stage),
                algorithm_id=algorithm,
                finding_sites=site,
                measurements=[sr.Measurement(_term("map value"), mark.score, codes.UCUM.NoUnits)],
            )


def _term(name: str, meaning: str = "") -> Code:
    return Code(name.replace(" ", "-"), _SCHEME, meaning or name.capitalize())
