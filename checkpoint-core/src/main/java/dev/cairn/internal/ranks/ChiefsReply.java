package dev.cairn.internal.ranks;

import dev.cairn.CorruptCheckpointException;
import dev.cairn.StaleWriterException;
import dev.cairn.UnsupportedFormatException;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * The result or the failure of something that only the chief does, as a text for the other ranks.
 */
final class ChiefsReply {
  private final Io.Mapping<List<String>, String> action;
  private @Nullable Exception failure;
  private @Nullable String result;

  ChiefsReply(Io.Mapping<List<String>, String> action) {
    this.action = action;
  }

  /** Acts, as the chief, and returns what the others are to hear. */
  String to(List<String> values) {
    try {
      result = action.apply(values);
      return "ok " + result;
    } catch (IOException | RuntimeException e) {
      failure = e;
      return e.getClass().getSimpleName() + " " + LocalFiles.reason(e);
    }
  }

  /**
   * Takes part in the exchange that carries the reply, and returns the result or throws the
   * failure.
   */
  String receive(Io.Call<String> exchange) throws IOException {
    String[] reply;
    try {
      reply = exchange.call().split(" ", 2);
    } catch (IOException untold) {
      if (failure == null) {
        throw untold;
      }
      failure.addSuppressed(untold);
      throw ownFailure(failure);
    }
    if (failure != null) {
      throw ownFailure(failure);
    } else if (result != null) {
      return result;
    }
    return switch (reply[0]) {
      case "ok" -> reply[1];
      case "CorruptCheckpointException" -> throw new CorruptCheckpointException(reply[1]);
      case "UnsupportedFormatException" -> throw new UnsupportedFormatException(reply[1]);
      case "StaleWriterException" -> throw new StaleWriterException(reply[1]);
      default -> throw new IOException("The chief failed: " + reply[reply.length - 1]);
    };
  }

  private static IOException ownFailure(Exception failure) {
    if (failure instanceof RuntimeException unchecked) {
      throw unchecked;
    }
    return (IOException) failure;
  }
}
