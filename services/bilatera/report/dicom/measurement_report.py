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
from bilatera.study.combined import combined, findings
from bilatera.study.stages import descriptions
from bilatera.study.study import derived_uid
from bilatera.v1 import result_pb2 as pb

_SCHEME = "99BILATERA"
_FROM_NIPPLE = codes.DCM.DistanceFromNipple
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
            *_combined_groups(subject),
            *(_stage_group(subject, verdict) for verdict in statements.verdicts(subject.result)),
            *_finding_groups(subject),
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


def _combined_groups(subject: Subject) -> Iterator[sr.MeasurementsAndQualitativeEvaluations]:
    """Yield a measurement group (TID 1501) for each breast that has a combined score."""
    for side, breast in combined(subject.result).items():
        if breast.HasField("score"):
            title = f"Combined, {words.SIDE_NAMES[side]} breast"
            yield sr.MeasurementsAndQualitativeEvaluations(
                sr.TrackingIdentifier(subject.uid("combined", side), title),
                algorithm_id=_algorithm(subject.result, "Bilatera"),
                finding_sites=_site(side),
                measurements=[sr.Measurement(_term("combined score"), breast.score, codes.UCUM.NoUnits)],
                qualitative_evaluations=[
                    sr.QualitativeEvaluation(_term("combined call"), _term(words.combined_flag(breast)))
                ],
            )


def _stage_group(subject: Subject, verdict: Verdict) -> sr.MeasurementsAndQualitativeEvaluations:
    """A measurement group (TID 1501) for what one stage made of one breast."""
    breast = verdict.breast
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
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(subject.uid(verdict.title), verdict.title),
        algorithm_id=_algorithm(subject.result, statements.algorithm(verdict.stage)),
        finding_sites=_site(verdict.side),
        measurements=measurements,
        qualitative_evaluations=evaluations,
        source_images=[
            sr.SourceImageForMeasurementGroup(image.SOPClassUID, image.SOPInstanceUID)
            for image in subject.images_of(verdict)
        ],
    )


def _finding_groups(subject: Subject) -> Iterator[sr.PlanarROIMeasurementsAndQualitativeEvaluations]:
    """Yield a planar region (TID 1410) for each location. Those of one finding share a tracking UID."""
    for number, finding in enumerate(findings(subject.result), 1):
        stage = descriptions(subject.result)[finding.stages[0]]
        measurements = [sr.Measurement(_term("finding score"), finding.score, codes.UCUM.NoUnits)]
        if finding.HasField("size_mm"):
            measurements.append(sr.Measurement(codes.SCT.LongAxis, finding.size_mm, codes.UCUM.Millimeter))
        if finding.HasField("nipple_distance_mm"):
            distance_mm = finding.nipple_distance_mm
            measurements.append(sr.Measurement(_FROM_NIPPLE, distance_mm, codes.UCUM.Millimeter))
        for location in finding.locations:
            if image := subject.image(location.image_id):
                yield sr.PlanarROIMeasurementsAndQualitativeEvaluations(
                    sr.TrackingIdentifier(subject.uid("finding", number), f"Finding {number}"),
                    referenced_region=sr.ImageRegion(
                        "POLYLINE" if location.outline else "POINT",
                        np.array(concepts.outline(location) or [concepts.point(location)]),
                        sr.SourceImageForRegion(image.SOPClassUID, image.SOPInstanceUID),
                    ),
                    finding_type=concepts.finding(stage),
                    algorithm_id=_algorithm(subject.result, statements.algorithm(stage)),
                    finding_sites=_site(finding.side),
                    measurements=measurements,
                )


def _algorithm(result: pb.StudyResult, name: str) -> sr.AlgorithmIdentification:
    parameters = [f"Bundle {statements.bundle_name(result)}", RESEARCH_NOTICE]
    return sr.AlgorithmIdentification(name, result.software_version, parameters=parameters)


def _site(side: pb.Side) -> list[sr.FindingSite]:
    return [sr.FindingSite(codes.SCT.Breast, laterality=_LATERALITIES[side])]


def _term(name: str, meaning: str = "") -> Code:
    return Code(name.replace(" ", "-"), _SCHEME, meaning or name.capitalize())
