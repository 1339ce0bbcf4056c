"""Finds the `cairn` command: the wheel's jar, or else the launcher of the checkout."""

import os
import shlex
import shutil
from pathlib import Path

from cairn._errors import JavaProcessError


def command() -> list[str]:
    java = _java()
    package = Path(__file__).resolve().parent
    jar = package / "cairn.jar"
    if jar.is_file():
        options = shlex.split(os.environ.get("JAVA_OPTS", ""))
        classpath = os.pathsep.join(filter(None, [str(jar), os.environ.get("CAIRN_CLASSPATH")]))
        return [java, "--enable-native-access=ALL-UNNAMED", *options, "-cp", classpath, "dev.cairn.cli.Cairn"]
    launcher = package.parent.parent.parent / "bin" / "cairn"
    if launcher.is_file():
        return [str(launcher)]
    raise JavaProcessError(f"There is no {jar}, and this is not a checkout of Cairn. Install the wheel")


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(os.path.join(home, "bin", "java") if home else "java")
    if java is None:
        cause = f"JAVA_HOME is {home}, which has no bin/java" if home else "there is no java on the PATH"
        raise JavaProcessError(f"Cairn needs Java 17 or later, and {cause}")
    return java
