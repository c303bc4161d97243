"""The spool's database: its tables, and the migration of earlier formats."""

import sqlite3
import uuid
from pathlib import Path

from bilatera.errors import SetupError

FORMAT_VERSION = 5

_TABLES = """
CREATE TABLE studies (                          -- a row is a lifecycle.StudyState
    uid TEXT PRIMARY KEY,
    touched REAL NOT NULL,
    phase TEXT NOT NULL,
    due_at REAL NOT NULL,
    changes INTEGER NOT NULL,
    forwarded INTEGER NOT NULL,
    live INTEGER NOT NULL,
    wait_s REAL NOT NULL,
    waiting_since REAL,
    batch TEXT NOT NULL,
    pull_requested_at REAL,
    whole INTEGER NOT NULL,
    refreshed INTEGER NOT NULL,
    job TEXT NOT NULL,
    job_images TEXT NOT NULL,
    refusal TEXT NOT NULL,
    destination TEXT NOT NULL,
    owed_since REAL,
    again INTEGER NOT NULL
);
CREATE INDEX studies_due ON studies (phase, due_at);
CREATE INDEX studies_of_job ON studies (job);
CREATE INDEX studies_touched ON studies (touched);
CREATE TABLE images (
    file TEXT PRIMARY KEY,
    study TEXT NOT NULL,
    sop_instance_uid TEXT NOT NULL,
    view TEXT,                                  -- null unless it can serve as a standard view
    received REAL NOT NULL,
    withdrawn TEXT NOT NULL DEFAULT ''
);
CREATE INDEX images_of_study ON images (study);
CREATE INDEX images_of_instance ON images (sop_instance_uid);
CREATE TABLE revisions (                        -- a row, with its images, is a revisions.RevisionRecord
    study TEXT NOT NULL,
    number INTEGER NOT NULL,
    seed TEXT NOT NULL,
    created REAL NOT NULL,
    flagged_sides TEXT NOT NULL,
    patient TEXT NOT NULL,                      -- hashes
    addressee TEXT NOT NULL,
    destination TEXT NOT NULL,
    offered INTEGER NOT NULL,
    superseded_by INTEGER NOT NULL,
    PRIMARY KEY (study, number)
);
CREATE TABLE revision_images (
    study TEXT NOT NULL,
    number INTEGER NOT NULL,
    sop_instance_uid TEXT NOT NULL,
    pixel_data_sha256 TEXT NOT NULL,
    transfer_syntax_uid TEXT NOT NULL,
    side INTEGER NOT NULL,
    view INTEGER NOT NULL,
    use INTEGER NOT NULL
);
CREATE INDEX revision_images_of_study ON revision_images (study);
CREATE INDEX revision_images_of_instance ON revision_images (sop_instance_uid);
CREATE TABLE outbox (
    file TEXT PRIMARY KEY,
    study TEXT NOT NULL,
    revision INTEGER NOT NULL,
    kind TEXT NOT NULL,
    destination TEXT NOT NULL,
    created REAL NOT NULL,
    send_at REAL NOT NULL DEFAULT 0,
    refusals INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX outbox_of_study ON outbox (study);
CREATE TABLE rejections (
    study TEXT NOT NULL,
    sop_instance_uid TEXT NOT NULL,
    told INTEGER NOT NULL,                      -- whether the gateway knows of it
    PRIMARY KEY (study, sop_instance_uid)
);
CREATE INDEX rejections_untold ON rejections (study) WHERE NOT told;
CREATE TABLE deletions (                        -- a row is a repository.Tombstone
    study TEXT PRIMARY KEY,
    time REAL NOT NULL,
    instances TEXT NOT NULL
);
"""

_BRIDGE = "CREATE TABLE bridge (id TEXT NOT NULL, deletions_cursor TEXT NOT NULL DEFAULT '');"

# Format 1 knew neither a revision's flags nor whether it had been offered, so both are assumed.
# It listed each image that a stage had read as ["<stage> <side> <view>", SOPInstanceUID].
_FROM_FORMAT_1 = f"""
ALTER TABLE studies RENAME TO old_studies;
ALTER TABLE images RENAME TO old_images;
ALTER TABLE outbox RENAME TO old_outbox;
{_TABLES}
INSERT INTO studies SELECT
    uid, touched, IIF(submit_at IS NOT NULL, 'collecting', IIF(check_at IS NOT NULL, 'screening', 'idle')),
    COALESCE(submit_at, check_at, 0), revision, forwarded, live, wait_s, waiting_since, batch, NULL, 0, 0,
    job, job_images, refusal, destination, owed_since, again
FROM old_studies;
INSERT INTO images SELECT *, '' FROM old_images;
INSERT INTO revisions SELECT
    study, number, seed, created, '[1, 2]', '[]', '', destination, 1,
    COALESCE((SELECT MIN(number) FROM editions WHERE study = e.study AND number > e.number AND stands), 0)
FROM editions AS e;
INSERT INTO revision_images SELECT DISTINCT
    study, number, json_extract(value, '$[1]'), '', '',
    CAST(substr(json_extract(value, '$[0]'), -3, 1) AS INTEGER),
    CAST(substr(json_extract(value, '$[0]'), -1) AS INTEGER), 1
FROM editions, json_each(assessed);
INSERT INTO outbox SELECT * FROM old_outbox WHERE (study, edition) NOT IN
    (SELECT study, number FROM revisions WHERE superseded_by) ORDER BY rowid;
DROP TABLE old_studies;
DROP TABLE old_images;
DROP TABLE old_outbox;
DROP TABLE editions;
"""

_FROM_FORMAT_2 = """
ALTER TABLE studies ADD COLUMN withheld TEXT NOT NULL DEFAULT '';
"""

# An earlier format kept no time of delivery, but the last one was the last to touch a finished study.
_FROM_FORMAT_3 = """
CREATE TABLE progress (                         -- a row is a repository.Progress
    study TEXT PRIMARY KEY,
    untold INTEGER NOT NULL DEFAULT 1,
    submitted REAL,
    submit_error TEXT NOT NULL DEFAULT '',
    reported_job TEXT,
    delivered REAL,
    destination TEXT NOT NULL DEFAULT '',
    delivery_error TEXT NOT NULL DEFAULT ''
);
CREATE INDEX progress_untold ON progress (study) WHERE untold;
INSERT INTO progress (study, submitted)
SELECT uid, IIF(job != '' OR refusal != '', touched, NULL) FROM studies;
UPDATE progress SET reported_job = job, destination = r.destination,
    delivered = IIF(phase = 'idle' AND uid NOT IN (SELECT study FROM outbox), touched, NULL)
FROM studies JOIN revisions AS r ON r.study = uid
WHERE progress.study = uid AND withheld = '' AND r.destination != ''
    AND number = (SELECT MAX(number) FROM revisions WHERE study = uid);
"""

_FROM_FORMAT_4 = """
ALTER TABLE progress ADD COLUMN asked_by_pull REAL;
ALTER TABLE studies ADD COLUMN presumed INTEGER NOT NULL DEFAULT 0;
"""


def open_database(path: Path) -> sqlite3.Connection:
    """Open the database, after creating or migrating it in one transaction."""
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.row_factory = sqlite3.Row
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > FORMAT_VERSION:
        raise SetupError(f"{path} is stored in format {version}; upgrade Bilatera")
    database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
    if version < FORMAT_VERSION:
        new = f"{_BRIDGE} {_TABLES} INSERT INTO bridge (id) VALUES ('{uuid.uuid4().hex}');"
        # A new database starts in format 2.
        migrations = [_FROM_FORMAT_1 if version else new, _FROM_FORMAT_2, _FROM_FORMAT_3, _FROM_FORMAT_4]
        steps = "".join(migrations[max(version - 1, 0) :])
        database.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT_VERSION}; COMMIT")
    return database
