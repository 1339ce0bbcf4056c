package dev.cairn.spi;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.SECONDS;

import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.request.BoundedRequest;
import dev.cairn.internal.request.NoAnswerException;
import dev.cairn.internal.shared.Durations;
import dev.cairn.internal.shared.Settings;
import java.io.IOException;
import java.io.InterruptedIOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.Objects;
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

  /**
   * Makes a request, as often as is allowed, and throws its last failure.
   *
   * @param what the action and its place, such as {@code write s3://bucket/key}
   * @param judge says what a failure that the request threw means
   */
  public <T extends @Nullable Object> T call(
      String what, Function<IOException, Failure> judge, Request<T> request) throws IOException {
    return new Tries<>(what, judge, request).call();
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
      Backoff.pauseForServer(failures);
      return true;
    }
  }

  private final class Tries<T extends @Nullable Object> extends BoundedRequest<T> {
    private final String what;
    private final Function<IOException, Failure> judge;
    private final Request<T> request;
    private final Series series = new Series();
    private volatile boolean uploading;
    private volatile long lastSign = now();
    private boolean cutShort;

    Tries(String what, Function<IOException, Failure> judge, Request<T> request) {
      super(what, watched);
      this.what = what;
      this.judge = judge;
      this.request = request;
    }

    /** An answer counts even after the try was given up, or a slow store would stay overdue. */
    @Override
    protected T send() throws IOException {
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

    @Override
    protected void checkSilence(Duration waited) throws NoAnswerException {
      long silence = now() - lastSign;
      cutShort = silence >= patience();
      if (cutShort || (uploading && silence >= timeout)) {
        throw new NoAnswerException(
            "Cannot %s: timed out, with no answer for %s. Check the endpoint and the network"
                .formatted(what, Durations.format(Duration.ofMillis(silence / 1_000_000))));
      }
    }

    @Override
    protected boolean repeats(IOException failure, int failures) throws InterruptedIOException {
      boolean again =
          (failure instanceof NoAnswerException || judge.apply(failure) != Failure.FINAL)
              && series.again(lastSign, cutShort);
      lastSign = now();
      uploading = false;
      cutShort = false;
      return again;
    }
  }
}
