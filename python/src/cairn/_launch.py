"""Finds the `cairn` command: the wheel's jar, or else the launcher of the checkout."""

import hashlib
import os
import shlex
import shutil
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from cairn._errors import JavaProcessError

_PACKAGE = Path(__file__).resolve().parent
_JAR = _PACKAGE / "cairn.jar"
_MAIN = "dev.cairn.cli.Cairn"
_NATIVE_ACCESS = "--enable-native-access=ALL-UNNAMED"


def command(*defaults: str) -> list[str]:
    """`defaults` are options of the JVM, which those in JAVA_OPTS override."""
    java, options = _java(), [*defaults, *shlex.split(os.environ.get("JAVA_OPTS", ""))]
    if _JAR.is_file():
        # A JVM ignores an archive that does not fit it, but would say so on standard output.
        archive = [f"-XX:SharedArchiveFile={path}", "-Xlog:cds*=off"] if os.path.isfile(path := _archive(java)) else []
        classpath = os.pathsep.join(filter(None, [str(_JAR), os.environ.get("CAIRN_CLASSPATH")]))
        return [java, _NATIVE_ACCESS, *archive, *options, "-cp", classpath, _MAIN]
    launcher = _PACKAGE.parent.parent.parent / "bin" / "cairn"
    if launcher.is_file():
        return ["env", f"JAVA_OPTS={' '.join(options)}", str(launcher)]
    raise JavaProcessError(f"There is no {_JAR}, and this is not a checkout of Cairn. Install the wheel")


def _java() -> str:
    own = _PACKAGE / "runtime" / "bin" / "java"
    # Jars of the user's may need more of Java than the wheel's runtime has.
    if own.is_file() and not (os.environ.get("CAIRN_CLASSPATH") and os.environ.get("JAVA_HOME")):
        return str(own)
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if java is None:
        cause = f"JAVA_HOME is {home}, which has no bin/java" if home else "there is no java on the PATH"
        raise JavaProcessError(f"Cairn needs Java 17 or later, and {cause}. The platform's wheel has its own")
    return java


def _archive(java: str) -> Path:
    """An archive of classes fits one JVM and one jar at one place, so it cannot be part of the wheel."""
    made_for = [(os.path.realpath(each), os.stat(each).st_mtime_ns) for each in (java, _JAR)]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache, "cairn", f"classes-{hashlib.sha256(repr(made_for).encode()).hexdigest()[:16]}.jsa")


def archive_classes() -> None:
    """Halves the time of later starts. One process does this, once and in the background. It may fail."""
    if not _JAR.is_file():
        return
    with suppress(OSError):
        archive = _archive(java := _java())
        archive.parent.mkdir(parents=True, exist_ok=True)
        archive.with_suffix(".tried").touch(exist_ok=False)
        new = archive.with_suffix(".new")
        rehearsal = [java, _NATIVE_ACCESS, f"-XX:ArchiveClassesAtExit={new}", "-cp", str(_JAR), _MAIN, "rehearse"]
        line = f"nice {shlex.join(rehearsal)} && {shlex.join(['mv', str(new), str(archive)])}"
        quiet = subprocess.DEVNULL
        process = subprocess.Popen(line, shell=True, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True)
        threading.Thread(target=process.wait, name="cairn-archive", daemon=True).start()
