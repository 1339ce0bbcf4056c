package dev.cairn.internal.outage;

import static java.util.Objects.requireNonNull;

import dev.cairn.StaleWriterException;
import dev.cairn.StorageMetadata;
import dev.cairn.internal.io.Events;
import dev.cairn.internal.store.OpenStore;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import dev.cairn.spi.Durations;
import dev.cairn.spi.LocalFiles;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Tries a run's saves, one at a time: once, or for as long as the run tolerates an outage. */
public final class SaveTries {
  private static final Logger log = LoggerFactory.getLogger(SaveTries.class);
  private static final long MOST_PAUSE_MILLIS = 2_000;
  private static final long NANOS_BETWEEN_WARNINGS = TimeUnit.SECONDS.toNanos(30);

  /** After notice, a periodic save that hangs is in the way of the one that matters. */
  private static final Duration SILENT_AFTER_NOTICE = Duration.ofSeconds(2);

  /** Who waits for a save. */
  public enum Kind {
    /** Nobody, and it may be given up for a newer one. */
    BACKGROUND,
    /** Training, which would rather go on without it. */
    OPTIONAL,
    /** The caller, until the deadline. */
    AWAITED
  }

  private final Deadlines deadlines;
  private final Events events;
  private final boolean tolerant;
  private final Watchdog watchdog;
  private volatile Kind kind = Kind.OPTIONAL;
  private volatile boolean beforeNotice;
  private volatile @Nullable IOException unsaved;
  private long lastWarning;

  public SaveTries(String location, Deadlines deadlines, Events events, boolean tolerant) {
    this.deadlines = deadlines;
    this.events = events;
    this.tolerant = tolerant;
    this.watchdog = new Watchdog(location, deadlines.patience(), this::givesUp);
  }

  public boolean tolerant() {
    return tolerant;
  }

  /** Returns the view of the store through which saves must go. */
  public OpenStore forSaves(OpenStore store) {
    return tolerant ? store.through(watchdog) : store;
  }

  /** Returns the view for what the ranks tell each other within one save. */
  public OpenStore forMessages(OpenStore store) {
    return forSaves(store)
        .through(new Retrying(waited -> tolerant && !isDropped() && !deadlines.isOver()));
  }

  /** Returns the view for a collective, which runs beside the saves and must wait an outage out. */
  public OpenStore forCollective(OpenStore store) {
    if (!tolerant) {
      return store.through(Retrying.BRIEFLY);
    }
    Predicate<Duration> over =
        waited -> waited.compareTo(deadlines.limit()) >= 0 || deadlines.isGraceOver();
    return store
        .through(
            new Watchdog(
                store.location(),
                deadlines.patience(),
                (silence, waited) -> over.test(silence) && deadlines.isSilent(silence)))
        .through(new Retrying(over.negate()));
  }

  /** Returns whether the save that is running has been overtaken by a preemption notice. */
  public boolean isDropped() {
    return tolerant && kind == Kind.BACKGROUND && beforeNotice && deadlines.hasNotice();
  }

  private boolean givesUp(Duration silence, Duration waited) {
    boolean silentAlready = silence.minus(waited).compareTo(deadlines.patience()) >= 0;
    return (isDropped() && silence.compareTo(SILENT_AFTER_NOTICE) >= 0)
        || (kind == Kind.OPTIONAL && silentAlready)
        || (deadlines.isSilent(silence) && deadlines.isOver());
  }

  /** Notes a commit. What is left of the save is only clean-up, and not worth waiting for. */
  public void committed() {
    deadlines.committed();
    unsaved = null;
    kind = Kind.OPTIONAL;
  }

  /** Returns whether the run would go on after this failure. */
  public boolean tolerates(Exception failure) {
    return tolerant
        && failure instanceof IOException
        && !(failure instanceof StaleWriterException)
        && !(failure.getCause() instanceof IllegalArgumentException)
        && !Thread.currentThread().isInterrupted()
        && (isDropped() || !deadlines.isOver());
  }

  /**
   * Returns what tries a save that is asked for now, and may begin later.
   *
   * @param repeat says whether to try again after a failure that is tolerated
   */
  public Io.Call<Saved> of(
      Kind how, long step, Io.Call<StorageMetadata> save, BooleanSupplier repeat) {
    boolean askedBeforeNotice = !deadlines.hasNotice();
    return () -> {
      beforeNotice = askedBeforeNotice;
      return run(how, step, save, repeat);
    };
  }

  private Saved run(Kind how, long step, Io.Call<StorageMetadata> save, BooleanSupplier repeat)
      throws IOException {
    long start = System.nanoTime();
    long silences = watchdog.silences();
    for (int failures = 0; ; failures++) {
      kind = how;
      try {
        StorageMetadata saved = save.call();
        if (failures > 0) {
          log.info("The store is back, and {} is committed", saved);
        }
        Duration took = Duration.ofNanos(System.nanoTime() - start);
        events.tell(listener -> listener.saved(saved, took));
        return new Saved(saved, took, failures > 0 || watchdog.silences() > silences);
      } catch (IOException | RuntimeException e) {
        events.tell(listener -> listener.saveFailed(e, deadlines.sinceLastCommit()));
        IOException failure = tolerate(e, step);
        if (isDropped() || !repeat.getAsBoolean()) {
          unsaved = failure;
          return new Saved(null, Duration.ofNanos(System.nanoTime() - start), true);
        }
      }
      Workers.pause(Math.min(MOST_PAUSE_MILLIS, 10L << Math.min(failures, 10)));
    }
  }

  private IOException tolerate(Exception thrown, long step) throws IOException {
    Exception failure =
        tolerant && thrown instanceof UncheckedIOException wrapped
            ? requireNonNull(wrapped.getCause())
            : thrown;
    if (failure instanceof RuntimeException unchecked) {
      throw unchecked;
    }
    String age = Durations.format(deadlines.sinceLastCommit());
    if (!tolerates(failure)) {
      unsaved = null;
      if (tolerant && deadlines.isOver()) {
        log.error("Giving up the save of step {}, with no commit for {}", step, age);
      }
      throw (IOException) failure;
    } else if (lastWarning == 0 || System.nanoTime() - lastWarning >= NANOS_BETWEEN_WARNINGS) {
      lastWarning = System.nanoTime();
      log.warn(
          "The save of step {} failed, and the run goes on trying. There has been no commit for {}, and the limit is {}: {}",
          step,
          age,
          deadlines.hasNotice()
              ? "the grace of the preemption notice"
              : Durations.format(deadlines.limit()),
          LocalFiles.reason(failure));
    }
    return (IOException) failure;
  }

  /**
   * Throws, once, the failure of a save that was given up and that no later commit has made good.
   */
  public void checkSaved() throws IOException {
    IOException failure = unsaved;
    unsaved = null;
    if (failure != null) {
      throw failure;
    }
  }
}
