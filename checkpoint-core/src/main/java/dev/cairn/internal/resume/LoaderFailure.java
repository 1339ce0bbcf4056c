package dev.cairn.internal.resume;

import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.util.Map;
import java.util.function.BiFunction;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Says which checkpoint a resume failed on, and how to get past it, because the same would
 * otherwise happen at every restart. The exception keeps its class, which the caller may be
 * catching.
 */
final class LoaderFailure {
  private static final Logger log = LoggerFactory.getLogger(LoaderFailure.class);

  private static final Map<Class<?>, BiFunction<String, Exception, Exception>> GENERAL =
      Map.of(
          IOException.class, IOException::new,
          RuntimeException.class, RuntimeException::new,
          IllegalStateException.class, IllegalStateException::new,
          IllegalArgumentException.class, IllegalArgumentException::new);

  private LoaderFailure() {}

  static void rethrow(Exception failure, OpenStore store, String id) throws IOException {
    if (failure instanceof IOException interrupted && Thread.currentThread().isInterrupted()) {
      // That says nothing about the loader or the checkpoint.
      throw interrupted;
    }
    String message =
        ("Cannot load %s: %s. If that happens at every start, mend the loader, or go back to an"
                + " older checkpoint with resumeFrom or 'cairn rollback'")
            .formatted(store.describe(id), LocalFiles.reason(failure));
    BiFunction<String, Exception, Exception> likeIt = GENERAL.get(failure.getClass());
    Exception thrown = likeIt == null ? failure : likeIt.apply(message, failure);
    if (likeIt == null && !LocalFiles.reason(failure).contains(id)) {
      log.error(message);
      failure.addSuppressed(new IOException(message));
    }
    if (thrown instanceof IOException checked) {
      throw checked;
    }
    throw (RuntimeException) thrown;
  }
}
