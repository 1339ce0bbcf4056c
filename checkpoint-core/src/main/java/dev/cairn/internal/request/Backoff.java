package dev.cairn.internal.request;

import dev.cairn.internal.task.Workers;
import java.io.InterruptedIOException;
import java.util.concurrent.ThreadLocalRandom;

/** The pause before anything is tried again. It is random, and doubles from 10 ms to 2 s. */
public final class Backoff {
  private static final long FIRST_MILLIS = 10;
  private static final long MOST_MILLIS = 2_000;

  private Backoff() {}

  public static long millis(int failures) {
    long most = Math.min(MOST_MILLIS, FIRST_MILLIS << Math.min(failures - 1, 10));
    return ThreadLocalRandom.current().nextLong(most / 2, most);
  }

  public static void pause(int failures) throws InterruptedIOException {
    Workers.pause(millis(failures));
  }

  /** Starts at about 0.1 s, because a server that is throttling needs more than a moment. */
  public static void pauseForServer(int failures) throws InterruptedIOException {
    pause(failures + 3);
  }
}
