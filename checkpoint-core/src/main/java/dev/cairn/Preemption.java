package dev.cairn;

import static java.util.Objects.requireNonNull;

import dev.cairn.internal.request.Deadlines;
import dev.cairn.internal.task.Signals;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.EnumSet;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.BinaryOperator;
import org.jspecify.annotations.Nullable;

/**
 * Notice that the job is about to be killed, from a signal or a deadline. A handler only sets a
 * flag: the training loop looks at it between steps, saves, and ends in its own time. Cairn never
 * exits the JVM.
 *
 * <p>After such a save, exit with {@link #EXIT_CODE}. Exit 0 would tell the scheduler that the job
 * is complete.
 *
 * <pre>{@code
 * try (Preemption preemption = Preemption.onSignals()) {
 *   while (!preemption.isRequested() && state.train()) {}
 *   run.save(state.step(), state::write);
 *   System.exit(preemption.isRequested() ? Preemption.EXIT_CODE : 0);
 * }
 * }</pre>
 */
public final class Preemption implements AutoCloseable {
  /** {@code EX_TEMPFAIL}: the conventional exit status for "run me again". */
  public static final int EXIT_CODE = 75;

  /** A signal that schedulers send as a warning. */
  public enum Signal {
    /** Sent by Kubernetes, torchrun and {@code scontrol requeue}. */
    TERM,
    /** The usual choice for Slurm's {@code --signal}. */
    USR1,
    /**
     * submitit's default. The JVM uses this signal itself, and an unhandled one crashes Java 17. It
     * can be handled only if the JVM was started with {@code _JAVA_SR_SIGNUM} set to a free signal,
     * such as 39; otherwise profilers would set the handler off.
     */
    USR2
  }

  private final AtomicReference<@Nullable String> reason = new AtomicReference<>();
  private final Deque<Runnable> uninstallers = new ArrayDeque<>();
  private final AtomicReference<Instant> deadline = new AtomicReference<>(Instant.MAX);
  private final AtomicReference<@Nullable Instant> given = new AtomicReference<>();
  private volatile Duration grace = Duration.ofSeconds(90);
  private volatile boolean signalled;

  private Preemption() {}

  /** Handles SIGTERM and SIGUSR1 until this is closed. The JVM no longer exits on either. */
  public static Preemption onSignals() {
    return on(EnumSet.of(Signal.TERM, Signal.USR1));
  }

  /**
   * Handles these signals, which may be none, until this is closed.
   *
   * @throws IllegalStateException if this JVM cannot handle one of them safely
   */
  public static Preemption on(Set<Signal> signals) {
    String moved = System.getenv().getOrDefault("_JAVA_SR_SIGNUM", "");
    if (signals.contains(Signal.USR2) && (moved.isBlank() || moved.strip().equals("12"))) {
      throw new IllegalStateException(
          "The JVM uses SIGUSR2 itself. Start it with _JAVA_SR_SIGNUM=39 in its environment, or use SIGUSR1");
    }
    Preemption preemption = new Preemption();
    try {
      for (Signal signal : signals) {
        preemption.uninstallers.push(
            Signals.handle(
                signal.name(),
                () -> {
                  preemption.signalled = true;
                  preemption.request("SIG" + signal);
                }));
      }
    } catch (IllegalStateException e) {
      preemption.close();
      throw e;
    }
    return preemption;
  }

  /**
   * Also gives notice from this time on. Leave room for one step and one save. Of several
   * deadlines, the earliest counts.
   */
  public Preemption orAt(Instant deadline) {
    this.deadline.accumulateAndGet(
        requireNonNull(deadline), BinaryOperator.minBy(Instant::compareTo));
    return this;
  }

  /** Gives notice, from any thread, such as one that watches a cloud's termination notices. */
  public void request(String reason) {
    requireNonNull(reason);
    given.compareAndSet(null, Instant.now());
    this.reason.compareAndSet(null, reason);
  }

  /**
   * Sets for how long after notice a run that {@linkplain Run#heed heeds} it goes on waiting for a
   * failing store, or for its mirror. The default is 90 seconds. A save that is making progress is
   * never cut short.
   *
   * @throws IllegalArgumentException unless the time is positive
   */
  public Preemption grace(Duration grace) {
    if (grace.isNegative() || grace.isZero()) {
      throw new IllegalArgumentException("The grace must be positive, but is " + grace);
    }
    this.grace = grace;
    return this;
  }

  Optional<Deadlines.Notice> notice() {
    return reason().map(unused -> new Deadlines.Notice(requireNonNull(given.get()), grace));
  }

  /** Returns whether notice has been given. Once true, it stays true. */
  public boolean isRequested() {
    return reason().isPresent();
  }

  /** Returns what gave notice first, such as {@code SIGTERM}. */
  public Optional<String> reason() {
    Instant due = requireNonNull(deadline.get());
    if (!Instant.now().isBefore(due)) {
      request("the deadline of " + due);
    }
    return Optional.ofNullable(reason.get());
  }

  /**
   * Puts back the earlier handlers, unless a signal has come. A signal often comes twice, and the
   * second must not kill a process that is on its way to exiting with {@link #EXIT_CODE}.
   */
  @Override
  public synchronized void close() {
    while (!signalled && !uninstallers.isEmpty()) {
      uninstallers.pop().run();
    }
  }
}
