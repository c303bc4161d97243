"""`bilatera import` on a set of the RSNA challenge's size, as DICOM files."""

import numpy as np

from tests.benchmarks.figures import Row, cpu_s_and_peak_mb
from tests.support import BILATERA
from tests.training.downloads import RSNA_HEADER, link, write_lines, write_rsna_file

ROWS = 55_000
# The other attributes of a real file, which must be read past.
_REST = {
    **{"ContentDate": "20221118", "ContentTime": "183903", "SeriesInstanceUID": "1.2.3", "InstanceNumber": 1},
    **{"PixelIntensityRelationship": "LOG", "PixelIntensityRelationshipSign": 1, "PartialView": "NO"},
    **{"WindowCenter": 2048, "WindowWidth": 4096, "RescaleIntercept": 0, "RescaleSlope": 1},
    **{"RescaleType": "US", "LossyImageCompression": "00"},
}


def importing(folder):
    """The files are links to four full-size ones, so the time leaves out a disk's seeks."""
    views = [(side, view) for side in "LR" for view in ("CC", "MLO")]
    files = [
        write_rsna_file(folder / f"0/{side}{view}", np.zeros((3328, 2560), np.uint16), side, **_REST)
        for side, view in views
    ]
    lines = []
    for image in range(ROWS):
        woman, (side, view) = image // 4 + 1, views[image % 4]
        link(files[image % 4], folder / f"train_images/{woman}/{image}.dcm")
        ill = int(woman % 25 == 0 and side == "L")
        lines.append(f"1,{woman},{image},{side},{view},61.0,{ill},{ill},0,{1 - ill}.0,0,B,49,False")
    write_lines(folder / "train.csv", RSNA_HEADER, *lines)
    command = [BILATERA, "import", "--rsna", folder, "--out", folder / "manifest.csv"]
    seconds, megabytes = cpu_s_and_peak_mb(command)
    assert (folder / "manifest.csv").read_text().count("\n") == ROWS + 1
    yield Row(
        f"Importing {ROWS:,} DICOM files: CPU time", f"{seconds:.0f} s", target="60 s", met=seconds < 60
    )
    yield Row("The same: peak memory", f"{megabytes:.0f} MB", target="1 GB", met=megabytes < 1000)
