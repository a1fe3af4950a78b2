"""Usage: sbom.py ARCH BINARY COMMIT SECONDS

Prints the CycloneDX SBOM of a binary that this machine built from this source.
"""

import hashlib
import json
import platform
import re
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from crates import Crate, linked_crates, output

Json = dict[str, Any]


def component(name: str, version: str, purl: str, expression: str, sha256: str | None = None) -> Json:
    return {
        "type": "library",
        "bom-ref": purl,
        "name": name,
        "version": version,
        "purl": purl,
        "licenses": [{"expression": expression}],
        **({"hashes": [{"alg": "SHA-256", "content": sha256}]} if sha256 else {}),
    }


def find(pattern: str, text: str, what: str) -> str:
    found = re.search(pattern, text)
    if not found:
        sys.exit(f"could not find {what}")
    return found[1]


def system_library(arch: str, archive: str, source_pattern: str, expression: str) -> Json:
    """The Debian source package of a static library that the linker takes."""
    compiler = "cc" if arch == platform.machine() else f"{arch}-linux-gnu-gcc"
    path = Path(output(compiler, f"-print-file-name={archive}").strip()).resolve()
    package = output("dpkg-query", "--search", path).split(": ")[0]
    # A cross compiler's libraries are repackaged, and name their real source only in Built-Using.
    fields = "${Built-Using}, ${source:Package} (= ${source:Version})"
    sources = output("dpkg-query", "--show", f"--showformat={fields}", package)
    name, version = find(rf"\b({source_pattern} \(= [^)]+)", sources, f"the source of {package}").split(" (= ")
    system = platform.freedesktop_os_release()
    distro = f"{system['ID']}-{system.get('VERSION_ID', 'sid')}"
    purl = f"pkg:deb/{system['ID']}/{name}@{quote(version)}?arch=source&distro={distro}"
    return component(name, version, purl, expression)


def rust_library(binary: Path) -> Json:
    """The binary is asked, since a cross build may have used another compiler than the one on PATH."""
    comment = output("readelf", "--string-dump=.comment", binary)
    version = find(r"rustc version (\S+)", comment, f"the compiler's version in {binary}")
    purl = f"pkg:github/rust-lang/rust@{version}#library"
    return component("rust-std", version, purl, "(Apache-2.0 OR MIT) AND Unicode-3.0")


def aws_lc(wrapper: Crate) -> Json:
    header = wrapper.folder / "aws-lc/include/openssl/base.h"
    version = find(r'define AWSLC_VERSION_NUMBER_STRING "(.+)"', header.read_text(), f"a version in {header}")
    return component("aws-lc", version, f"pkg:github/aws/aws-lc@v{version}", wrapper.license)


def version_in(header: Path, prefix: str, parts: list[str]) -> str:
    text = header.read_text()
    return ".".join(find(rf"define {prefix}_{part} +(\d+)", text, f"a version in {header}") for part in parts)


def xz(wrapper: Crate) -> Json:
    header = wrapper.folder / "xz/src/liblzma/api/lzma/version.h"
    version = version_in(header, "LZMA_VERSION", ["MAJOR", "MINOR", "PATCH"])
    return component("xz", version, f"pkg:github/tukaani-project/xz@v{version}", "0BSD")


def zstd(wrapper: Crate) -> Json:
    version = version_in(wrapper.folder / "zstd/lib/zstd.h", "ZSTD_VERSION", ["MAJOR", "MINOR", "RELEASE"])
    return component("libzstd", version, f"pkg:github/facebook/zstd@v{version}", "BSD-3-Clause")


# The C library inside each of these crates has a version, and advisories, of its own.
BUNDLED_IN = {"aws-lc-sys": aws_lc, "liblzma-sys": xz, "zstd-sys": zstd}


def sbom(arch: str, binary: Path, commit: str, date: datetime) -> Json:
    agent, crates = linked_crates(arch)
    toolchain = [
        rust_library(binary),
        system_library(arch, "libc.a", "glibc", "LGPL-2.1-or-later"),
        system_library(arch, "libgcc_eh.a", r"gcc-\d+", "GPL-3.0-or-later WITH GCC-exception-3.1"),
    ]
    agent.needs.update(library["purl"] for library in toolchain)
    bundled = []
    for wrapper in (crate for crate in crates if crate.name in BUNDLED_IN):
        bundled.append(BUNDLED_IN[wrapper.name](wrapper))
        wrapper.needs.add(bundled[-1]["purl"])

    sha256 = hashlib.sha256(binary.read_bytes()).hexdigest()
    subject = component(agent.name, agent.version, agent.purl, agent.license, sha256) | {
        "type": "application",
        "properties": [{"name": "cfn-agent:commit", "value": commit}, {"name": "cfn-agent:arch", "value": arch}],
    }
    libraries = [component(crate.name, crate.version, crate.purl, crate.license, crate.sha256) for crate in crates]
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        # Not a random one, so that the same binary has the same SBOM.
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"{agent.purl}?checksum=sha256:{sha256}").urn,
        "version": 1,
        "metadata": {"timestamp": date.strftime("%Y-%m-%dT%H:%M:%SZ"), "component": subject},
        "components": [*toolchain, *bundled, *libraries],
        "dependencies": [{"ref": crate.purl, "dependsOn": sorted(crate.needs)} for crate in [agent, *crates]],
    }


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    date = datetime.fromtimestamp(int(sys.argv[4]), UTC)
    print(json.dumps(sbom(sys.argv[1], Path(sys.argv[2]).resolve(), sys.argv[3], date), indent=2))
