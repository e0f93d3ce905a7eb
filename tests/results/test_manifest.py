import json

import numpy
import pytest

from kernelsweep.core.device import Device
from kernelsweep.core.errors import InputError
from kernelsweep.results.manifest import read_manifest, write_manifest
from kernelsweep.results.reader import read_results
from kernelsweep.results.schema import FORMAT_VERSION
from support.result_factory import make_row


def test_manifest_records_the_study_data_versions_and_clocks(tmp_path):
    device = Device("Some GPU", "cuda", "gpu", compiler="NVRTC 13", driver="580", uuid="one")
    rows = [
        make_row(clock_mhz=1980.0),
        make_row("fp16", clock_mhz=1200.0),
        make_row(device="x", clock_mhz=1.0),
    ]
    study = {"name": "halves", "seed": 7}
    manifest = write_manifest(tmp_path / "manifest.json", study, [device], rows, {"x.npy": "ab12"})
    assert manifest == read_manifest(tmp_path)
    assert (manifest["study"], manifest["seed"], manifest["data_files"]) == (study, 7, {"x.npy": "ab12"})
    assert manifest["packages"]["numpy"] == numpy.__version__
    expected = {"driver": "580", "compiler": "NVRTC 13", "lowest_clock_mhz": 1200, "highest_clock_mhz": 1980}
    assert expected.items() < manifest["devices"][0].items()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"format_version": FORMAT_VERSION + 1}), "upgrade kernelsweep"),
        ("{", "corrupt"),
        ("[]", "corrupt"),
    ],
)
def test_newer_or_corrupt_manifest_is_rejected(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path)
