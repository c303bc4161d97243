"""A real Orthanc. It cannot listen on loopback alone, so it runs in a network that holds nothing else."""

import ctypes
import io
import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pydicom
import pytest
import requests

from bilatera.standalone.programs import HOST, free_ports
from tests.pacs.support import uid_of
from tests.service.harness import until
from tests.support import program

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
LOGIN = ("bridge", "not a secret")
# The shipped script, for our own results and for the studies that ask for it.
FORWARDING = (
    (Path(__file__).parents[2] / "deploy/compose/forward.lua")
    .read_text()
    .replace(
        "tags['Modality'] == 'MG'",
        "tags['InstitutionName'] == 'forward' or tags['Manufacturer'] == 'Bilatera'",
    )
)

_CLONE_NEWNET = 0x40000000


@contextmanager
def private_network():
    """For this thread and the programs that it starts. gRPC's threads stay outside, so use the commands."""
    ip, libc = program("ip"), ctypes.CDLL(None)
    home = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip("needs root, to give Orthanc a network of its own")
        try:
            subprocess.run([ip, "link", "set", "lo", "up"], check=True)
            yield
        finally:
            assert libc.setns(home, _CLONE_NEWNET) == 0
    finally:
        os.close(home)


@pytest.fixture(scope="module", autouse=True)
def orthanc_network():
    """Importing this puts a module's tests, and its other fixtures, in a private network."""
    with private_network():
        yield


class Orthanc:
    def __init__(self, folder, bridge_port, **settings):
        self._program, self._folder = program("Orthanc"), folder
        if not PLUGIN.exists():
            pytest.skip("needs Orthanc's DICOMweb plugin")
        http, dicom = free_ports(2)
        self.url, self.address = f"http://{HOST}:{http}", f"ORTHANC@{HOST}:{dicom}"
        self.web = f"{self.url}/dicom-web"
        folder.mkdir()
        (folder / "forward.lua").write_text(FORWARDING)
        (folder / "credentials").write_text(f"# Orthanc\n{self.web}/ {':'.join(LOGIN)}\n")
        settings |= {
            "StorageDirectory": str(folder),
            "IndexDirectory": str(folder),
            "HttpPort": http,
            "DicomPort": dicom,
            "AuthenticationEnabled": True,
            "RegisteredUsers": dict([LOGIN]),
            "DefaultEncoding": "Utf8",
            "JobsHistorySize": 10000,
            "Plugins": [str(PLUGIN)],
            "LuaScripts": [str(folder / "forward.lua")],
            "DicomModalities": {"bilatera": ["BILATERA", HOST, bridge_port]},
        }
        (folder / "orthanc.json").write_text(json.dumps(settings))
        self._session = requests.Session()
        self._session.auth, self._session.trust_env = LOGIN, False

    def start(self):
        with (self._folder / "log").open("ab") as log:
            self._process = subprocess.Popen([self._program, self._folder / "orthanc.json"], stderr=log)
        until(
            lambda: self._process.poll() is not None or self._session.get(f"{self.url}/system").ok, "Orthanc"
        )
        assert self._process.poll() is None, (self._folder / "log").read_text()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def add(self, *studies):
        for image in (image for study in studies for image in study.values()):
            image.save_as(file := io.BytesIO(), enforce_file_format=True)
            self._session.post(f"{self.url}/instances", file.getvalue()).raise_for_status()

    def results(self, study):
        """The files of our objects in the one study of Orthanc's that has this UID, by their ids there."""
        instances = self._session.get(f"{self.url}/studies/{self._id(uid_of(study))}/instances").json()
        files = {
            one["ID"]: self._session.get(f"{self.url}/instances/{one['ID']}/file").content
            for one in instances
        }
        return {
            name: file
            for name, file in files.items()
            if pydicom.dcmread(io.BytesIO(file)).get("Manufacturer") == "Bilatera"
        }

    def await_results(self, study):
        return until(lambda: len(found := self.results(study)) >= 3 and found, "results in Orthanc")

    def remove(self, instances):
        for name in instances:
            self._session.delete(f"{self.url}/instances/{name}").raise_for_status()

    def remove_images(self, images):
        self.remove(self._id(image.SOPInstanceUID) for image in images.values())

    def forward(self, study):
        """Send the bridge the whole study, as a user does by hand."""
        self._post("modalities/bilatera/store", {"Resources": [self._id(uid_of(study))]})

    def correct_patient(self, study, **attributes):
        """Orthanc does so in a copy with new UIDs. Returns the copy's StudyInstanceUID."""
        patient = self._session.get(f"{self.url}/studies/{self._id(uid_of(study))}/patient").json()
        made = self._post(f"patients/{patient['ID']}/modify", {"Replace": attributes, "Force": True})
        (copy,) = self._session.get(f"{self.url}{made['Path']}/studies").json()
        return copy["MainDicomTags"]["StudyInstanceUID"]

    def patient_ids(self):
        patients = self._session.get(f"{self.url}/patients?expand").json()
        return {patient["MainDicomTags"]["PatientID"] for patient in patients}

    def _id(self, uid):
        (found,) = self._session.post(f"{self.url}/tools/lookup", uid).json()
        return found["ID"]

    def _post(self, path, body):
        (reply := self._session.post(f"{self.url}/{path}", json=body)).raise_for_status()
        return reply.json()
