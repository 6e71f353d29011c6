"""Copies OpenSeadragon from npm into the package, for wheels, sdists and editable installs."""

import base64
import hashlib
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "openseadragon@6.1.1"
INTEGRITY = (
    "sha512-g4iKe2q8B642SaBT3+x4ZF3/8b1TxPPydyjmtrOL"
    "gDrlYWMKd9ZXM+1Cb/xa9DVySkvs/7l6HR1nHKfD5F3Tsw=="
)
"""What ``npm view PACKAGE dist.integrity`` prints."""
SCRIPT_SHA256 = "14d587cd3ee7c4861f1a41077ce642029364a21029956ba635bd8fb1202cf9ad"
"""Identifies the pinned script when it already exists, as in an sdist."""

VENDOR_PATH = "src/slidekin/server/static/vendor"
SCRIPT_MEMBER = "package/build/openseadragon/openseadragon.min.js"
LICENCE_MEMBER = "package/LICENSE.txt"


class ViewerHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        vendor_directory = Path(self.root, VENDOR_PATH)
        if not has_pinned_script(vendor_directory):
            shutil.rmtree(vendor_directory, ignore_errors=True)
            try:
                download_package(vendor_directory)
            except (FileNotFoundError, subprocess.SubprocessError) as error:
                cause = getattr(error, "stderr", None) or error
                self.app.display_warning(
                    f"Building without the viewer, as npm could not download {PACKAGE}: {cause}"
                )
        build_data["artifacts"].append(f"/{VENDOR_PATH}/")


def has_pinned_script(vendor_directory: Path) -> bool:
    script = vendor_directory / Path(SCRIPT_MEMBER).name
    return script.is_file() and hashlib.sha256(script.read_bytes()).hexdigest() == SCRIPT_SHA256


def download_package(vendor_directory: Path) -> None:
    """Download through npm itself, so that the user's registry and proxy settings apply."""
    with tempfile.TemporaryDirectory() as directory:
        command = [shutil.which("npm") or "npm", "pack", "--ignore-scripts", PACKAGE]
        subprocess.run(
            command, cwd=directory, check=True, capture_output=True, text=True, timeout=300
        )
        (tarball,) = Path(directory).glob("*.tgz")
        extract_package(tarball, vendor_directory)


def extract_package(tarball: Path, vendor_directory: Path) -> None:
    digest = base64.b64encode(hashlib.sha512(tarball.read_bytes()).digest()).decode()
    if f"sha512-{digest}" != INTEGRITY:
        raise RuntimeError(f"the checksum of {PACKAGE} from npm is not {INTEGRITY}")
    vendor_directory.mkdir(parents=True)
    with tarfile.open(tarball) as files:
        for member in (LICENCE_MEMBER, SCRIPT_MEMBER):
            (vendor_directory / Path(member).name).write_bytes(files.extractfile(member).read())
