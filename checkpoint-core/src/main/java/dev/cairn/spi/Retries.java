package dev.cairn.spi;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import dev.cairn.internal.task.Workers;
import java.io.Closeable;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeoutException;
import java.util.function.Consumer;
import java.util.function.Function;
import org.jspecify.annotations.Nullable;

/**
 * Decides how long one backend keeps trying an object store. Switch the SDK's own retries off, and
 * make every request through {@link #call}.
 *
 * <p>A request is tried until it, or the store as a whole, has been failing for the time allowed.
 * From then on the store is overdue: a request gets two tries at most, and a few seconds of
 * silence, until one succeeds. A store that has never answered is overdue after a few seconds.
 */
public final class Retries {
  private static final Duration MINUTE = Duration.ofMinutes(1);
  private static final long BRIEF = SECONDS.toNanos(3);

  /** The first request also loads the SDK and fetches credentials. */
  private static final long FIRST_ANSWER = SECONDS.toNanos(10);

  private static final long NEVER = Long.MAX_VALUE;
  private static final Executor SENDERS =
      Executors.newCachedThreadPool(
          task -> {
            Thread thread = new Thread(task, "cairn-request");
            thread.setDaemon(true);
            return thread;
          });

  /** What a failed try says about the store. */
  public enum Failure {
    /** Nothing came from the store itself. The request is tried again. */
    UNANSWERED,
    /** The store answered that it cannot serve now. The request is tried again. */
    BUSY,
    /** Asking again would change nothing, as with a refusal or a missing key. */
    FINAL
  }

  /** One try of a request. It may run on another thread, and go on after it was given up. */
  public interface Request<T extends @Nullable Object> {
    /**
     * Makes the request once.
     *
     * @param sending to run whenever the connection takes more of a body. A socket's time-out does
     *     not cover writes, so this is what tells a slow upload from one that is stuck
     */
    T send(Runnable sending) throws IOException;
  }

  /** The settings that object stores share. A value out of range is refused at once. */
  public static final class Limits {
    private @Nullable Integer attempts;
    private @Nullable Duration retryFor;
    private @Nullable Duration timeout;

    /** Starts with the defaults: a minute of retries, and a minute of silence. */
    public Limits() {}

    /** Sets a count of tries, from 1 to 100. It replaces the time, unless that is set too. */
    public void attempts(int count) {
      attempts = Settings.within("The number of attempts", count, 1, 100);
    }

    /** Sets for how long failures are retried, up to a day. Zero allows one try. */
    public void retryFor(Duration time) {
      retryFor = upToADay("The time to retry for in ms", time, 0);
    }

    /** Sets how long a connection may be silent, from a millisecond to a day. */
    public void timeout(Duration time) {
      timeout = upToADay("The time-out in ms", time, 1);
    }

    /** Returns how long a connection may be silent, which the backend sets on its client. */
    public Duration timeout() {
      return Objects.requireNonNullElse(timeout, MINUTE);
    }

    private static Duration upToADay(String what, Duration time, int least) {
      return Duration.ofMillis(
          Settings.within(what, MILLISECONDS.convert(time), least, 86_400_000));
    }

    /** Returns a backend's own URI settings together with those that set these limits. */
    public Map<String, Consumer<String>> settingsWith(Map<String, Consumer<String>> own) {
      Map<String, Consumer<String>> all = new HashMap<>(own);
      all.put("attempts", value -> attempts(Settings.number(value)));
      all.put("retry_for", value -> retryFor(Durations.parse(value)));
      all.put("timeout", value -> timeout(Durations.parse(value)));
      return all;
    }

    /**
     * Returns the retries of one backend, which later changes to these limits do not reach.
     *
     * @param usersClient whether the user supplied the client, whose time-outs then stand alone
     * @throws IllegalArgumentException if a time-out is set for such a client
     */
    public Retries start(boolean usersClient) {
      if (usersClient && timeout != null) {
        throw new IllegalArgumentException("With your own client, set the time-out on that client");
      }
      return new Retries(this, !usersClient);
    }
  }

  private final long origin = System.nanoTime();
  private final int attempts;
  private final long retryFor;
  private final long timeout;
  private final long firstAnswer;
  private final boolean watched;
  private volatile boolean closed;

  // Times are in nanoseconds since the origin, and guarded by this.
  private boolean answered;
  private long lastSuccess;
  private long outageStart = NEVER;

  private Retries(Limits limits, boolean watched) {
    boolean countOnly = limits.attempts != null && limits.retryFor == null;
    this.attempts = Objects.requireNonNullElse(limits.attempts, Integer.MAX_VALUE);
    this.retryFor =
        countOnly ? NEVER : Objects.requireNonNullElse(limits.retryFor, MINUTE).toNanos();
    this.timeout = limits.timeout().toNanos();
    this.firstAnswer = countOnly || limits.timeout != null ? NEVER : FIRST_ANSWER;
    this.watched = watched;
  }

  /** Returns retries that only count, with no bounds on the count. */
  static Retries counting(int attempts) {
    Limits limits = new Limits();
    limits.attempts = attempts;
    return new Retries(limits, false);
  }

  /**
   * Makes a request, as often as is allowed, and throws its last failure.
   *
   * @param what the action and its place, such as {@code write s3://bucket/key}
   * @param judge says what a failure that the request threw means
   */
  public <T extends @Nullable Object> T call(
      String what, Function<IOException, Failure> judge, Request<T> request) throws IOException {
    Series series = new Series();
    while (true) {
      Try<T> current = new Try<>(judge, request);
      try {
        return watched ? current.watch(what) : current.send();
      } catch (IOException e) {
        boolean isFinal = !current.givenUp && judge.apply(e) == Failure.FINAL;
        if (isFinal || !series.again(current.lastSign, current.cutShort)) {
          throw e;
        }
      }
    }
  }

  /** Ends the retries of requests that outlive their backend. */
  void close() {
    closed = true;
  }

  long now() {
    return System.nanoTime() - origin;
  }

  private synchronized void heard(boolean serving) {
    answered = true;
    if (serving) {
      lastSuccess = now();
      outageStart = NEVER;
    }
  }

  private synchronized void failing(long since) {
    outageStart = Math.min(outageStart, Math.max(since, lastSuccess));
  }

  /** Returns whether the time is up, for the store or for a request that has failed since then. */
  private synchronized boolean isOverdue(long since) {
    long allowed = answered || retryFor == NEVER ? retryFor : Math.min(retryFor, BRIEF);
    return now() - Math.min(since, outageStart) >= allowed;
  }

  private synchronized long patience() {
    return isOverdue(NEVER) ? BRIEF : answered ? NEVER : firstAnswer;
  }

  /** The tries of one request. */
  final class Series {
    private int failures;
    private long since = NEVER;

    /** Records a failed try, which last made progress at some time, and pauses before another. */
    boolean again(long lastSign, boolean cutShort) throws InterruptedIOException {
      failures++;
      since = Math.min(since, lastSign);
      failing(lastSign);
      // One dead connection can use up all the time, or be left from a store that is back.
      boolean secondChance = failures == 1 && !cutShort && retryFor > 0;
      if (closed || failures >= attempts || (isOverdue(since) && !secondChance)) {
        return false;
      }
      long most = Math.min(2_000, 100L << Math.min(failures - 1, 5));
      Workers.pause(ThreadLocalRandom.current().nextLong(most / 2, most));
      return true;
    }
  }

  private final class Try<T extends @Nullable Object> {
    private final Function<IOException, Failure> judge;
    private final Request<T> request;
    private volatile boolean uploading;
    volatile long lastSign = now();
    boolean givenUp;
    boolean cutShort;

    Try(Function<IOException, Failure> judge, Request<T> request) {
      this.judge = judge;
      this.request = request;
    }

    /** An answer counts even after the try was given up, or a slow store would stay overdue. */
    T send() throws IOException {
      try {
        T result =
            request.send(
                () -> {
                  lastSign = now();
                  uploading = true;
                });
        heard(true);
        return result;
      } catch (IOException e) {
        Failure failure = judge.apply(e);
        if (failure != Failure.UNANSWERED) {
          heard(failure == Failure.FINAL);
        }
        throw e;
      }
    }

    /** Sends from another thread, because nothing wakes one that is blocked on a socket. */
    T watch(String what) throws IOException {
      CompletableFuture<T> outcome = new CompletableFuture<>();
      SENDERS.execute(() -> sendInto(outcome));
      boolean interrupted = false;
      try {
        while (true) {
          try {
            return outcome.get(100, MILLISECONDS);
          } catch (ExecutionException e) {
            if (e.getCause() instanceof IOException failure) {
              throw failure;
            } else if (e.getCause() instanceof Error error) {
              throw error;
            }
            throw (RuntimeException) Objects.requireNonNull(e.getCause());
          } catch (InterruptedException e) {
            // A write that is under way must not land after its caller has cleaned up.
            interrupted = true;
          } catch (TimeoutException e) {
            giveUpIfSilent(what, outcome, interrupted);
          }
        }
      } finally {
        if (interrupted) {
          Thread.currentThread().interrupt();
        }
      }
    }

    private void sendInto(CompletableFuture<T> outcome) {
      try {
        T result = send();
        if (!outcome.complete(result) && result instanceof Closeable unwanted) {
          unwanted.close();
        }
      } catch (IOException | RuntimeException | Error e) {
        outcome.completeExceptionally(e);
      }
    }

    private void giveUpIfSilent(String what, CompletableFuture<T> outcome, boolean interrupted)
        throws IOException {
      long silence = now() - lastSign;
      boolean impatient = silence >= (interrupted ? BRIEF : patience());
      if ((impatient || (uploading && silence >= timeout)) && outcome.cancel(false)) {
        givenUp = true;
        cutShort = impatient;
        throw interrupted
            ? new InterruptedIOException("Interrupted, and so could not " + what)
            : new IOException(
                "Cannot %s: timed out, with no answer for %s. Check the endpoint and the network"
                    .formatted(what, Durations.format(Duration.ofMillis(silence / 1_000_000))));
      }
    }
  }
}
