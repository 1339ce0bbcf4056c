"""Java's exceptions, as Python's."""


class CairnError(OSError):
    """A store, a checkpoint or another rank failed."""


class CheckpointNotFoundError(CairnError):
    """There is no such checkpoint, or a run that must resume has none."""


class CorruptCheckpointError(CairnError):
    """The checkpoint that was named is damaged, or all of a run's are."""


class UnsupportedFormatError(CairnError):
    """A later version of Cairn wrote the checkpoint."""


class StaleWriterError(CairnError):
    """The run has been started again elsewhere. This process should end."""


class CommitUnknownError(CairnError):
    """The store's answer to a commit was lost. The checkpoint is either whole or absent."""


class IncompatibleCheckpointError(CairnError):
    """The checkpoint does not fit the objects that it is to be loaded into. They are unchanged."""


class DivergedError(CairnError):
    """A committed checkpoint has weights that are not finite. A restart resumes the newest finite one."""


class JavaProcessError(CairnError):
    """Cairn's Java process could not be started, or has died."""


_CLASSES: dict[str, type[Exception]] = {
    "CheckpointNotFoundException": CheckpointNotFoundError,
    "CommitUnknownException": CommitUnknownError,
    "CorruptCheckpointException": CorruptCheckpointError,
    "DivergedException": DivergedError,
    "IllegalArgumentException": ValueError,
    "IllegalStateException": RuntimeError,
    "StaleWriterException": StaleWriterError,
    "UnsupportedFormatException": UnsupportedFormatError,
}


def from_java(name: str, message: str) -> Exception:
    return _CLASSES.get(name, CairnError)(message)
