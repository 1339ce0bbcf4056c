package dev.cairn.internal.outage;

import dev.cairn.spi.Durations;
import dev.cairn.internal.store.InterceptedBackend;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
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
import java.util.function.Predicate;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Makes each request on another thread, so that its caller can stop waiting for a store that has
 * gone silent. To the protocol, a request that is left behind is one whose reply was lost.
 */
public final class Watchdog implements InterceptedBackend.Interceptor {
  private static final Logger log = LoggerFactory.getLogger(Watchdog.class);
  private static final Duration NOTABLE = Duration.ofSeconds(5);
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
  private final Predicate<Duration> givesUp;
  private boolean unanswered;
  private boolean warned;
  private long lastSign;
  private long silences;

  /**
   * Watches one store.
   *
   * @param givesUp decides from how long no request at all has ended
   */
  public Watchdog(String location, Predicate<Duration> givesUp) {
    this.location = location;
    this.givesUp = givesUp;
  }

  @Override
  public <T> T call(String key, Io.Call<T> request) throws IOException {
    asked();
    Future<T> reply =
        THREADS.submit(
            () -> {
              try {
                return request.call();
              } finally {
                answered();
              }
            });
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
        if (givesUp.test(silence)) {
          throw new IOException(location + " has not answered for " + Durations.format(silence));
        }
      }
    }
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
