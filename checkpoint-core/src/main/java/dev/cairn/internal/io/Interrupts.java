package dev.cairn.internal.io;

import dev.cairn.CommitUnknownException;
import dev.cairn.StaleWriterException;
import dev.cairn.internal.shared.LocalFiles;
import dev.cairn.internal.task.Io;
import java.io.IOException;
import java.io.InterruptedIOException;

/**
 * An interrupt closes whatever channel is in use, and so shows as any kind of failure. This gives
 * it one type.
 */
public final class Interrupts {
  private Interrupts() {}

  public static <T> T during(Io.Call<T> call) throws IOException {
    try {
      return call.call();
    } catch (CommitUnknownException | StaleWriterException | InterruptedIOException e) {
      // What became of a commit matters more than why.
      throw e;
    } catch (IOException e) {
      if (!Thread.currentThread().isInterrupted()) {
        throw e;
      }
      throw (IOException)
          new InterruptedIOException("Interrupted: " + LocalFiles.reason(e)).initCause(e);
    }
  }

  public static void run(Io.Action action) throws IOException {
    during(
        () -> {
          action.run();
          return true;
        });
  }
}
