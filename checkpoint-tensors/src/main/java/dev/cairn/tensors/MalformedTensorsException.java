package dev.cairn.tensors;

import dev.cairn.CorruptCheckpointException;
import java.io.IOException;

/**
 * The files were read as they were stored, and do not make up whole tensors: one is not
 * safetensors, a shard is missing, or slices leave a hole or disagree. The message names the file,
 * or the tensor and the range. Damage to a checkpoint is a {@link CorruptCheckpointException}
 * instead.
 */
public final class MalformedTensorsException extends IOException {
  private static final long serialVersionUID = 1L;

  /** Creates an exception whose message says what is wrong, and where. */
  public MalformedTensorsException(String message) {
    super(message);
  }
}
