"""Puts the `cairn` command's jar into the wheel, and with CAIRN_WHEEL=platform a Java runtime for it."""

import os
import platform
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# What `jdeps` finds in use, and what is loaded by name: ciphers, character sets, DNS and logins.
MODULES = (
    "java.desktop,java.logging,java.management,java.naming,java.net.http,java.security.jgss,java.security.sasl,"
    "java.sql,java.xml,jdk.charsets,jdk.crypto.ec,jdk.httpserver,jdk.management,jdk.naming.dns,jdk.net,"
    "jdk.security.auth,jdk.unsupported"
)


class JavaHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        kind = os.environ.get("CAIRN_WHEEL", "plain")
        if kind not in ("plain", "platform"):
            raise ValueError(f"CAIRN_WHEEL must be plain or platform, but is {kind}")
        self._scratch = tempfile.TemporaryDirectory()
        # An editable install runs the checkout's launcher, which builds itself.
        if version == "editable":
            return
        build_data["force_include"][str(jar(Path(self.root).parent))] = "cairn/cairn.jar"
        if kind == "platform":
            build_data["force_include"][str(runtime(Path(self._scratch.name)))] = "cairn/runtime"
            build_data.update(pure_python=False, tag=f"py3-none-{platform_tag()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def tool(name: str) -> str:
    home = os.environ.get("JAVA_HOME")
    found = (home and shutil.which(name, path=os.path.join(home, "bin"))) or shutil.which(name)
    if not found:
        raise RuntimeError(f"Building Cairn's wheel needs Maven and a JDK 17 or later, and {name} is not on the PATH")
    return found


def jar(checkout: Path) -> Path:
    built = checkout / "checkpoint-cli/target/cairn.jar"
    if not (checkout / "pom.xml").is_file():
        raise RuntimeError(f"The wheel is built in a whole checkout of Cairn, and {checkout} has no pom.xml")
    sources = [
        checkout / "pom.xml",
        *checkout.glob("checkpoint-*/pom.xml"),
        *checkout.glob("checkpoint-*/src/main/**/*"),
    ]
    if not built.is_file() or any(each.stat().st_mtime > built.stat().st_mtime for each in sources):
        quickly = ["-Dquick", "-Prunnable-jar", "-Dmaven.test.skip", "-pl", "checkpoint-cli", "-am"]
        subprocess.run([tool("mvn"), "-q", "-B", *quickly, "package"], cwd=checkout, check=True)
    return built


def runtime(scratch: Path) -> Path:
    linked = scratch / "runtime"
    trimmed = ["--strip-java-debug-attributes", "--no-header-files", "--no-man-pages"]
    subprocess.run([tool("jlink"), "--add-modules", MODULES, *trimmed, "--output", linked], check=True)
    # The archive of the JDK's own classes, on which that of Cairn's builds.
    subprocess.run([linked / "bin/java", "-Xshare:dump", "-Xmx1g"], check=True, stdout=subprocess.DEVNULL)
    return linked


def platform_tag() -> str:
    """The JDK may need as new a C library as this machine has."""
    library, version = platform.libc_ver()
    name = f"manylinux_{version}_{platform.machine()}" if library == "glibc" else sysconfig.get_platform()
    return name.replace(".", "_").replace("-", "_")
