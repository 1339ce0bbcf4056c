package dev.cairn.internal.outage;

import dev.cairn.internal.store.InterceptedBackend;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Durations;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Future;
import java.util.concurrent.SynchronousQueue;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.function.BiPredicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes each request on another thread, so that its caller can stop waiting for a store that has
 * gone silent. To the protocol, a request that is left behind is one whose reply was lost.
 */
public final class Watchdog implements InterceptedBackend.Interceptor {
  private static final Logger log = LoggerFactory.getLogger(Watchdog.class);
  private static final Duration NOTABLE = Duration.ofSeconds(5);
  private static final Duration LEAST_WAIT = Duration.ofSeconds(1);
  private static final long POLL_MILLIS = 50;
  private static final ExecutorService THREADS =
      new ThreadPoolExecutor(
          0,
          Integer.MAX_VALUE,
          1,
          TimeUnit.SECONDS,
          new SynchronousQueue<>(),
          Workers.daemons("cairn-request"));

  private final String location;
  private final BiPredicate<Duration, Duration> givesUp;
  private Duration patience;
  private boolean unanswered;
  private boolean warned;
  private long lastSign;
  private long silences;

  /**
   * Watches one store.
   *
   * @param patience the silence after which a request counts as lost. It doubles each time, so that
   *     one which is only slow gets through in the end.
   * @param givesUp can end a wait sooner. It is given how long no request at all has ended, and how
   *     long this one has waited.
   */
  public Watchdog(String location, Duration patience, BiPredicate<Duration, Duration> givesUp) {
    this.location = location;
    this.patience = patience;
    this.givesUp = givesUp;
  }

  @Override
  public <T> T call(String key, Io.Call<T> request) throws IOException {
    return watch(key, request, null);
  }

  /** While the store answers a probe, it is at work on the request rather than silent. */
  @Override
  public <T> T callSlow(String key, Io.Call<T> request, Io.Call<?> probe) throws IOException {
    return watch(key, request, probe);
  }

  private <T> Future<T> send(Io.Call<T> request) {
    return THREADS.submit(
        () -> {
          try {
            return request.call();
          } finally {
            answered();
          }
        });
  }

  private <T> T watch(String key, Io.Call<T> request, Io.@Nullable Call<?> probe)
      throws IOException {
    long start = System.nanoTime();
    asked();
    Future<T> reply = send(request);
    Future<?> probing = null;
    while (true) {
      try {
        return reply.get(POLL_MILLIS, TimeUnit.MILLISECONDS);
      } catch (ExecutionException e) {
        return Workers.await(reply);
      } catch (InterruptedException e) {
        Thread.currentThread().interrupt();
        throw new InterruptedIOException("Interrupted while waiting for " + location);
      } catch (TimeoutException e) {
        Duration silence = silence(key);
        if (probe != null
            && silence.compareTo(LEAST_WAIT) >= 0
            && (probing == null || probing.isDone())) {
          probing = send(probe);
        }
        Duration waited = Duration.ofNanos(System.nanoTime() - start);
        // The silence may stem from a request that was left behind, so this one gets its own
        // chance.
        if (waited.compareTo(LEAST_WAIT) >= 0
            && (givesUp.test(silence, waited) || usesUpPatience(silence))) {
          throw new InterruptedIOException(
              location + " has not answered for " + Durations.format(silence));
        }
      }
    }
  }

  private synchronized boolean usesUpPatience(Duration silence) {
    boolean usedUp = silence.compareTo(patience) >= 0;
    patience = usedUp ? patience.multipliedBy(2) : patience;
    return usedUp;
  }

  private synchronized void asked() {
    lastSign = unanswered ? lastSign : System.nanoTime();
    unanswered = true;
  }

  private synchronized void answered() {
    lastSign = System.nanoTime();
    unanswered = false;
    warned = false;
  }

  private synchronized Duration silence(String key) {
    Duration silence = Duration.ofNanos(System.nanoTime() - lastSign);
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

  /** Returns for how long requests have gone without any answer, which is zero if none is open. */
  public synchronized Duration silence() {
    return Duration.ofNanos(unanswered ? System.nanoTime() - lastSign : 0);
  }

  /** Counts the silences that were long enough for a warning. */
  synchronized long silences() {
    return silences;
  }
}
