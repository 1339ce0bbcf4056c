package dev.cairn.internal.store;

import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.request.BoundedRequest;
import dev.cairn.internal.request.NoAnswerException;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.nio.file.FileSystemLoopException;
import java.nio.file.NoSuchFileException;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.function.BiPredicate;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Holds the requests to a store of any kind to a run's deadlines, and knows whether that store has
 * gone silent.
 */
public final class Guard implements InterceptedBackend.Interceptor {
  /** The silence that is worth a warning. */
  public static final Duration NOTABLE = Duration.ofSeconds(5);

  private static final Logger log = LoggerFactory.getLogger(Guard.class);
  private static final Duration LEAST_WAIT = Duration.ofSeconds(1);
  private static final int LEAST_TRIES = 4;

  private final String location;
  private final @Nullable Duration usualPatience;
  private final BiPredicate<Duration, Duration> givesUp;
  private Duration patience;
  private Duration slowest = Duration.ZERO;
  private boolean unanswered;
  private boolean warned;
  private long lastSign;
  private long silences;
  private long failures;
  private int awaited;

  /**
   * Watches one store.
   *
   * @param patience the silence after which a request counts as lost, or null to wait for ever on
   *     the caller's thread. It doubles with each loss, so that a request which is only slow gets
   *     through in the end.
   * @param givesUp can end a wait sooner. It is given how long no request at all has ended, and how
   *     long this one has waited.
   */
  public Guard(
      String location, @Nullable Duration patience, BiPredicate<Duration, Duration> givesUp) {
    this.location = location;
    this.usualPatience = patience;
    this.patience = patience == null ? Duration.ZERO : patience;
    this.givesUp = givesUp;
  }

  /** Returns a view of a store that gives a request up after this much silence. */
  public static OpenStore impatient(OpenStore store, Duration patience) {
    Guard guard =
        new Guard(
            store.location(), patience, (silence, waited) -> silence.compareTo(patience) >= 0);
    return store.through(guard.repeating(waited -> false));
  }

  @Override
  public <T> T call(String key, Io.Call<T> request) throws IOException {
    return awaiting(new Guarded<>(key, request, null, null));
  }

  /** While the store answers a probe, it is at work on the request rather than silent. */
  @Override
  public <T> T callSlow(String key, Io.Call<T> request, Io.Call<?> probe) throws IOException {
    return awaiting(new Guarded<>(key, request, probe, null));
  }

  /** Of several requests at once, one may hang while the others are answered. */
  private <T> T awaiting(Guarded<T> request) throws IOException {
    synchronized (this) {
      asked();
      awaited++;
    }
    try {
      return request.call();
    } finally {
      synchronized (this) {
        awaited--;
      }
    }
  }

  /**
   * Also repeats each request, a few times in any case. That is for small ones whose failure would
   * cost much, as when all ranks wait for one message.
   *
   * @param goOn says, from the time since the first try, whether to go on after those
   */
  public InterceptedBackend.Interceptor repeating(Predicate<Duration> goOn) {
    return new InterceptedBackend.Interceptor() {
      @Override
      public <T> T call(String key, Io.Call<T> request) throws IOException {
        return new Guarded<>(key, request, null, goOn).call();
      }

      @Override
      public <T> T remove(String key, Io.Call<T> request) throws IOException {
        return new Guarded<>(key, request, null, waited -> false).call();
      }
    };
  }

  /** Ends the doubling, now that the work has got through. What patience it really needed stays. */
  public synchronized void recovered() {
    if (usualPatience != null) {
      patience = Collections.max(List.of(usualPatience, slowest.multipliedBy(2)));
      slowest = Duration.ZERO;
    }
  }

  /** Returns for how long requests have gone without any answer, which is zero if none is open. */
  public synchronized Duration silence() {
    return isOpen() ? sinceLastSign() : Duration.ZERO;
  }

  private synchronized boolean isOpen() {
    return unanswered || awaited > 0;
  }

  /** Returns the time since the last answer, or since the guard was last idle. */
  public synchronized Duration sinceLastSign() {
    return Duration.ofNanos(System.nanoTime() - lastSign);
  }

  public synchronized void endIdleness() {
    lastSign = isOpen() ? lastSign : System.nanoTime();
  }

  /** Counts the requests that failed or were lost. A missing key is an answer. */
  public synchronized long failures() {
    return failures;
  }

  /** Counts the silences that were long enough for a warning. */
  public synchronized long silences() {
    return silences;
  }

  private synchronized void asked() {
    endIdleness();
    unanswered = true;
  }

  private synchronized void answered() {
    lastSign = System.nanoTime();
    unanswered = false;
    warned = false;
  }

  private synchronized Duration silenceOf(String key) {
    Duration silence = sinceLastSign();
    if (!warned && silence.compareTo(NOTABLE) >= 0) {
      warned = true;
      silences++;
      log.warn(
          "{} has not answered for {}. Waiting for {}",
          location,
          Durations.format(NOTABLE),
          key.isEmpty() ? "a listing" : key);
    }
    return silence;
  }

  private final class Guarded<T> extends BoundedRequest<T> {
    private final long start = System.nanoTime();
    private final String key;
    private final Io.Call<T> request;
    private final Io.@Nullable Call<?> probe;
    private final @Nullable Predicate<Duration> goOn;
    private volatile boolean probing;
    private volatile boolean lost;
    private int losses;

    Guarded(
        String key,
        Io.Call<T> request,
        Io.@Nullable Call<?> probe,
        @Nullable Predicate<Duration> goOn) {
      super("wait for " + location, usualPatience != null);
      this.key = key;
      this.request = request;
      this.probe = probe;
      this.goOn = goOn;
    }

    @Override
    protected T send() throws IOException {
      long sent = System.nanoTime();
      asked();
      try {
        T result = request.call();
        // The silence may have begun with a request that was lost.
        Duration needed =
            Collections.min(List.of(silence(), Duration.ofNanos(System.nanoTime() - sent)));
        synchronized (Guard.this) {
          slowest = lost ? slowest : Collections.max(List.of(slowest, needed));
        }
        return result;
      } finally {
        answered();
      }
    }

    @Override
    protected void checkSilence(Duration waited) throws NoAnswerException {
      // The silence may stem from a request that was left behind, so this one gets its own chance.
      if (waited.compareTo(LEAST_WAIT) < 0) {
        return;
      }
      Duration silence = silenceOf(key);
      if (probe != null && !probing && silence.compareTo(LEAST_WAIT) >= 0) {
        probing = true;
        Workers.inBackground(() -> sendProbe(probe));
      }
      if (givesUp.test(silence, waited) || usesUpPatience(silence)) {
        lost = true;
        throw new NoAnswerException(
            location + " has not answered for " + Durations.format(silence));
      }
    }

    private void sendProbe(Io.Call<?> quick) {
      try {
        quick.call();
      } catch (IOException | RuntimeException e) {
        log.debug("{} answers with a failure", location, e);
      } finally {
        answered();
        probing = false;
      }
    }

    /** A request that repeats itself doubles only its own patience. */
    private boolean usesUpPatience(Duration silence) {
      synchronized (Guard.this) {
        boolean usedUp = silence.compareTo(patience.multipliedBy(1L << Math.min(losses, 20))) >= 0;
        if (usedUp && goOn == null) {
          patience = patience.multipliedBy(2);
        } else if (usedUp) {
          losses++;
        }
        return usedUp;
      }
    }

    @Override
    protected boolean repeats(IOException failure, int tries) throws InterruptedIOException {
      if (failure instanceof NoSuchFileException || failure instanceof FileSystemLoopException) {
        return false;
      }
      synchronized (Guard.this) {
        failures++;
      }
      if (goOn == null
          || (tries >= LEAST_TRIES && !goOn.test(Duration.ofNanos(System.nanoTime() - start)))) {
        return false;
      }
      Backoff.pause(tries);
      return true;
    }
  }
}
