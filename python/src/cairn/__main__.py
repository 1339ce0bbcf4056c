"""The `cairn` command, for those who have only the wheel."""

import os
import sys

from cairn._errors import JavaProcessError
from cairn._launch import command


def main() -> None:
    try:
        program = command()
    except JavaProcessError as error:
        sys.exit(f"cairn: {error}")
    os.execvp(program[0], program + sys.argv[1:])


if __name__ == "__main__":
    main()
