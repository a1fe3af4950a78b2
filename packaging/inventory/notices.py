"""Prints the licences and copyright notices of all that is linked into the binaries of both architectures."""

import html
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from crates import Crate, linked_crates, output

LICENSE_FILE = re.compile(r"(un)?licen[cs]e|copying|copyright|notice", re.IGNORECASE)
# The GPL covers only xz's programs, which are not linked in. zstd offers it beside the BSD licence, which is chosen.
NOT_APPLICABLE = re.compile(r"xz/COPYING\.L?GPL.*|zstd/COPYING")
RULE = "=" * 100

INTRODUCTION = """\
Third-party notices for cfn-agent

cfn-agent is under the Apache License 2.0. It is one static binary, so it also contains the works listed here.
The SBOM of each binary, cfn-agent-ARCH.cdx.json in the release, has their exact versions.
Each work refers to its licence texts by number. They follow the list, and a text that works share is printed once.
"""

GLIBC = """\
The GNU C Library is linked statically and unchanged. The library and its use are covered by the GNU Lesser General
Public License. You may change it and link cfn-agent with your version: in the source of cfn-agent, at the commit
that `cfn-agent --version` names, `packaging/build` links with the library that the C compiler finds. The library's
own source is the Debian source package glibc, in the version that the SBOM names."""

GCC = """\
Parts of GCC's runtime library are linked statically, under the GCC Runtime Library Exception, version 3.1:
https://www.gnu.org/licenses/gcc-exception-3.1.html"""

RUST = "The Rust project's notices also cover crates that its library uses only on other systems or in its tests."


@dataclass
class Work:
    title: str
    license: str
    remark: str
    texts: dict[str, str]


def read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        sys.exit(f"could not read the notice {path}: {error}")


def glibc() -> Work:
    paths = [Path("/usr/share/doc/libc6-dev/copyright"), Path("/usr/share/common-licenses/LGPL-2.1")]
    return Work("GNU C Library (glibc)", "LGPL-2.1-or-later", GLIBC, {path.name: read(path) for path in paths})


def rust_library() -> Work:
    """The toolchain has these notices only as one web page, which has each crate's files in <pre>."""
    path = Path(output("rustc", "--print", "sysroot").strip()) / "share/doc/rust/COPYRIGHT-library.html"
    own, *dependencies = read(path).split("<h3>")
    own = own.partition("<body>")[2]
    texts = {"COPYRIGHT": re.sub(r"\s*\n\s*", "\n", html.unescape(re.sub(r"<[^>]*>", "", own)))}
    for section in dependencies:
        crate = section.partition("</h3>")[0].split()[-1]
        for name, text in re.findall(r"<summary><code>(.*?)</code></summary>\s*<pre>(.*?)</pre>", section, re.DOTALL):
            texts[f"{crate}/{name}"] = html.unescape(text)
    if len(texts) == 1:
        sys.exit(f"found no licence texts in {path}, whose form must have changed")
    for name in ["Apache-2.0.txt", "MIT.txt", "Unicode-3.0.txt"]:
        texts[name] = read(path.parent / "licenses" / name)
    return Work("Rust standard library", "(Apache-2.0 OR MIT) AND Unicode-3.0", RUST, texts)


def crate_work(crate: Crate) -> Work:
    """Subfolders count too: that is where a crate such as aws-lc-sys keeps the C library that it bundles."""
    paths = [path for path in crate.folder.rglob("*") if LICENSE_FILE.match(path.name) and path.is_file()]
    names = [str(path.relative_to(crate.folder)) for path in sorted(paths) if path.suffix not in (".rs", ".sh")]
    texts = {name: read(crate.folder / name) for name in names if not NOT_APPLICABLE.fullmatch(name)}
    if not texts:
        sys.exit(f"{crate.name} {crate.version} comes with no licence file, so there is no notice to pass on")
    source = f"Source: https://crates.io/crates/{crate.name}/{crate.version}"
    return Work(f"{crate.name} {crate.version}", crate.license, source, texts)


def works() -> list[Work]:
    crates = {crate.purl: crate for arch in ["x86_64", "aarch64"] for crate in linked_crates(arch)[1]}
    gcc = Work("GCC runtime library (libgcc)", "GPL-3.0-or-later WITH GCC-exception-3.1", GCC, {})
    return [glibc(), gcc, rust_library(), *map(crate_work, sorted(crates.values()))]


def lines(works: list[Work]) -> Iterator[str]:
    # The key is a text's words, since copies of one licence differ in how they are indented and wrapped.
    numbered: dict[tuple[str, ...], tuple[int, str]] = {}
    yield INTRODUCTION
    for work in works:
        yield from [work.title, f"Licence: {work.license}", work.remark]
        for name, text in work.texts.items():
            number, _ = numbered.setdefault(tuple(text.split()), (len(numbered) + 1, text))
            yield f"  {name}: text {number}"
        yield ""
    for number, text in numbered.values():
        yield from [RULE, f"Text {number}", RULE, text.lstrip("\n").rstrip(), ""]


if __name__ == "__main__":
    sys.stdout.buffer.write("\n".join(lines(works())).encode())
