package dev.cairn.internal.save;

import dev.cairn.internal.io.Events;
import dev.cairn.internal.request.Backoff;
import dev.cairn.internal.request.Deadlines;
import dev.cairn.internal.request.Throttle;
import dev.cairn.internal.save.QueuedSave.Phase;
import dev.cairn.internal.task.Io;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.function.BooleanSupplier;
import java.util.function.Predicate;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A run's background saves, in their order, and the thread that works through them.
 *
 * <p>Two saves are worth having: the newest, and the best by the retention policy. Any other is
 * dropped if it has not begun, and given up at its first failure if it has. So two snapshots are
 * enough, however long the store is away.
 */
final class SaveQueue {
  static final int SNAPSHOTS = 2;

  /** The save that the caller will make in the foreground, once the queue is empty. */
  enum Next {
    NONE,
    SHARDED,
    CHIEFS
  }

  private static final Logger log = LoggerFactory.getLogger(SaveQueue.class);
  private static final long POLL_MILLIS = 50;

  private final Io.Mapping<QueuedSave, Saved> worker;
  private final SaveAttempts attempts;
  private final Contenders contenders;
  private final Deadlines deadlines;
  private final Events events;
  private final Throttle warnings = new Throttle();
  private final List<QueuedSave> saves = new ArrayList<>();

  /** There are two while one is still calling back. */
  private final Set<Thread> threads = new HashSet<>();

  private boolean working;
  private boolean held;
  private boolean awaitedAlone;
  private Next next = Next.NONE;
  private boolean writerInUse;
  private long dropped;
  private @Nullable Throwable failure;

  SaveQueue(
      Io.Mapping<QueuedSave, Saved> worker,
      SaveAttempts attempts,
      Contenders contenders,
      Deadlines deadlines,
      Events events) {
    this.deadlines = deadlines;
    this.worker = worker;
    this.attempts = attempts;
    this.contenders = contenders;
    this.events = events;
  }

  synchronized List<QueuedSave> saves() {
    return List.copyOf(saves);
  }

  synchronized void add(QueuedSave save) {
    saves.add(save);
    if (!working) {
      working = true;
      attempts.aboutToBegin();
      Thread thread = new Thread(this::work, "cairn-save");
      // A program that returns from main without closing its run still finishes the save.
      thread.setDaemon(false);
      threads.add(thread);
      thread.start();
    }
    notifyAll();
  }

  private void work() {
    try {
      for (boolean more = true; more; ) {
        QueuedSave save = begin();
        more = save != null && carryOut(save);
      }
    } finally {
      synchronized (this) {
        threads.remove(Thread.currentThread());
        notifyAll();
      }
    }
  }

  private synchronized @Nullable QueuedSave begin() {
    waitUntil(() -> !held, Long.MAX_VALUE);
    working = !saves.isEmpty();
    if (!working) {
      return null;
    }
    saves.get(0).phase = Phase.RUNNING;
    return saves.get(0);
  }

  /** Returns false after a failure, which ends the saves behind this one too. */
  private boolean carryOut(QueuedSave save) {
    Saved saved;
    try {
      saved = save.givenUp ? Saved.SKIPPED : worker.apply(save);
      if (saved.metadata() == null) {
        report(save.step);
      }
    } catch (Throwable e) {
      List<QueuedSave> doomed;
      synchronized (this) {
        doomed = List.copyOf(saves);
        saves.clear();
        working = false;
        failure = e;
      }
      doomed.forEach(each -> each.result.completeExceptionally(e));
      return false;
    }
    synchronized (this) {
      saves.remove(save);
      notifyAll();
    }
    save.result.complete(saved);
    return true;
  }

  /** Calls a save's writer. No two run at once, because they may share a buffer. */
  void write(Io.Action writer) throws IOException {
    synchronized (this) {
      waitUntil(() -> !writerInUse, Long.MAX_VALUE);
      writerInUse = true;
    }
    try {
      writer.run();
    } finally {
      releaseWriter();
    }
  }

  private synchronized void releaseWriter() {
    writerInUse = false;
    notifyAll();
  }

  /**
   * Finds out the metrics that only the writers know, unless one is stuck in a store that hangs.
   */
  void learnMetrics(List<QueuedSave> these) {
    if (!contenders.areRanked()
        || these.stream().allMatch(save -> save.metrics != null || isRunningElsewhere(save))) {
      return;
    }
    synchronized (this) {
      waitWhileAtWork(() -> !writerInUse);
      if (writerInUse) {
        return;
      }
      writerInUse = true;
    }
    try {
      for (QueuedSave save : these) {
        if (save.metrics == null && !isRunningElsewhere(save) && !save.result.isDone()) {
          save.metrics = rehearse(save);
        }
      }
    } finally {
      releaseWriter();
    }
  }

  private synchronized boolean isRunningElsewhere(QueuedSave save) {
    return save.phase == Phase.RUNNING && !threads.contains(Thread.currentThread());
  }

  private static Map<String, Double> rehearse(QueuedSave save) {
    try {
      return save.source.rehearsal().call();
    } catch (IOException | RuntimeException e) {
      log.debug("The writer of step {} will fail again when its turn comes", save.step, e);
      return Map.of();
    }
  }

  /** Returns the metrics of the saves, as far as they are known. */
  static List<Map<String, Double>> metricsOf(List<QueuedSave> saves) {
    return saves.stream()
        .map(save -> Objects.requireNonNullElse(save.metrics, Map.<String, Double>of()))
        .toList();
  }

  /** Returns whether a save is the best of all that are committed, queued or about to be. */
  boolean isBest(QueuedSave save, Map<String, Double> coming) throws IOException {
    return isAmongBest(save, coming, 1);
  }

  private boolean isAmongBest(QueuedSave save, Map<String, Double> coming, int places)
      throws IOException {
    List<QueuedSave> all = saves();
    List<Map<String, Double>> metrics = new ArrayList<>(metricsOf(all));
    metrics.add(coming);
    return all.contains(save) && contenders.isAmongBest(metrics, all.indexOf(save), places);
  }

  /**
   * Drops what a newer save with these metrics has made worthless. Sharded saves are left to the
   * ranks.
   */
  void makeWayFor(Map<String, Double> coming) throws IOException {
    List<QueuedSave> all = saves();
    for (QueuedSave save : all.subList(Math.min(1, all.size()), all.size())) {
      if (save.shards == null && !isBest(save, coming)) {
        drop(save);
      }
    }
  }

  /**
   * Makes room for a copy, which cannot be turned away. Rather than drop one that retention would
   * keep among its best, this waits for a store that is well.
   */
  void makeWayFor(QueuedSave copy) throws IOException {
    List<QueuedSave> all = new ArrayList<>(saves());
    if (all.size() < SNAPSHOTS) {
      return;
    }
    all.add(copy);
    learnMetrics(all);
    Map<String, Double> coming = metricsOf(List.of(copy)).get(0);
    for (QueuedSave save : all.subList(1, all.size() - 1)) {
      if (isAmongBest(save, coming, Integer.MAX_VALUE)) {
        waitWhileAtWork(() -> saves.size() < SNAPSHOTS || attempts.isFailing());
      }
    }
    makeWayFor(coming);
  }

  /** Ends a save, unless it is running. */
  void drop(QueuedSave save) {
    synchronized (this) {
      save.givenUp = save.phase == Phase.STALLED;
      notifyAll();
      if (save.phase != Phase.WAITING || !saves.remove(save)) {
        waitUntil(() -> !save.givenUp || !saves.contains(save), Long.MAX_VALUE);
        return;
      }
    }
    save.result.complete(Saved.SKIPPED);
    report(save.step);
  }

  void report(long step) {
    events.tell(listener -> listener.dropped(step));
    long count;
    synchronized (this) {
      count = ++dropped;
    }
    if (warnings.admits()) {
      log.warn(
          "The save of step {} makes way for another, because the store does not keep up. Dropped so far: {}",
          step,
          count);
    }
  }

  synchronized void reportTotal() {
    if (dropped > 1) {
      log.warn("{} saves were dropped, because the store did not keep up", dropped);
    }
    dropped = 0;
  }

  /** Pauses the save thread after a failure, and returns whether its save is worth another try. */
  boolean awaitNextTry(QueuedSave save, int failures) throws IOException {
    if (!isWorthAnotherTry(save)) {
      return false;
    }
    synchronized (this) {
      QueuedSave newest = saves.get(saves.size() - 1);
      waitUntil(
          () -> !saves.get(saves.size() - 1).equals(newest) || isOvertaken(save),
          Backoff.millis(failures));
    }
    return isWorthAnotherTry(save);
  }

  private boolean isWorthAnotherTry(QueuedSave save) throws IOException {
    if (!hasRival(save)) {
      return true;
    }
    learnMetrics(saves());
    return holdsItsPlace(save, Map.of());
  }

  /** Returns whether a save that has failed may keep a newer one waiting. */
  boolean holdsItsPlace(QueuedSave failed, Map<String, Double> coming) throws IOException {
    if (!isBest(failed, coming)) {
      return false;
    } else if (attempts.isInTheWay()) {
      log.warn(
          "The save of step {} is the best so far, but is given up so that a newer one has time",
          failed.step);
      return false;
    }
    synchronized (this) {
      failed.spared = true;
    }
    return true;
  }

  synchronized void expect(Next save) {
    next = save;
    notifyAll();
  }

  /** A save in the foreground waits its turn, unless a notice has come since the one before it. */
  private synchronized boolean hasRival(QueuedSave save) {
    return saves.size() > 1 || (next != Next.NONE && save.beforeNotice && deadlines.hasNotice());
  }

  /** Returns whether a save from before a notice is in the way of a newer one. */
  synchronized boolean isOvertaken(QueuedSave save) {
    return save.beforeNotice
        && deadlines.hasNotice()
        && hasRival(save)
        && (!save.spared || attempts.isInTheWay());
  }

  /**
   * Has the save thread wait for the ranks to meet, and returns whether they go on with its save.
   */
  synchronized boolean stall(QueuedSave save, int failures) {
    waitUntil(() -> awaitedAlone || isOvertaken(save), Backoff.millis(failures));
    save.phase = Phase.STALLED;
    notifyAll();
    waitUntil(() -> save.phase != Phase.STALLED || save.givenUp || awaitedAlone, Long.MAX_VALUE);
    boolean resumed = save.phase == Phase.RUNNING;
    save.phase = Phase.RUNNING;
    if (!resumed && next == Next.CHIEFS) {
      // The other ranks may still be stalled, and would never come to these.
      saves.stream().filter(later -> later.shards != null).forEach(later -> later.givenUp = true);
    }
    return resumed;
  }

  synchronized void resume(QueuedSave save) {
    save.spared = hasRival(save);
    save.phase = Phase.RUNNING;
    notifyAll();
  }

  synchronized Phase phaseOf(QueuedSave save) {
    return save.phase;
  }

  synchronized boolean hasStalled() {
    return saves.stream().anyMatch(save -> save.phase == Phase.STALLED);
  }

  /** Keeps saves from beginning, while the ranks decide about them. */
  synchronized void hold(boolean hold) {
    held = hold;
    notifyAll();
  }

  /** Returns the first snapshot that no save uses. */
  synchronized int freeSlot() {
    Predicate<Integer> free = slot -> saves.stream().noneMatch(save -> save.slot == slot);
    return free.test(0) ? 0 : free.test(1) ? 1 : QueuedSave.NO_SLOT;
  }

  /** Waits a while for this rank to have nothing left to do without the others. */
  synchronized void awaitTurn(long millis) {
    waitUntil(() -> saves.isEmpty() || hasStalled(), millis);
  }

  /**
   * Waits for all saves and their callbacks. A stalled one is given up, since no other rank need *
   * * come.
   */
  void await() throws IOException {
    checkOtherThread();
    synchronized (this) {
      awaitedAlone = true;
      notifyAll();
      waitUntil(threads::isEmpty, Long.MAX_VALUE);
      awaitedAlone = false;
    }
    throwFailure();
  }

  /** Throws a save's failure, once. */
  synchronized void throwFailure() throws IOException {
    Throwable untold = failure;
    failure = null;
    if (untold != null) {
      throw Workers.rethrow(untold);
    }
  }

  synchronized void checkOtherThread() {
    if (threads.contains(Thread.currentThread())) {
      throw new IllegalStateException(
          "A background save, or a callback on its thread, cannot use its run: it would wait for itself");
    }
  }

  private synchronized void waitWhileAtWork(BooleanSupplier done) {
    while (!done.getAsBoolean() && attempts.isAtWork() && !Thread.currentThread().isInterrupted()) {
      waitUntil(done, POLL_MILLIS);
    }
  }

  /** An interrupt is kept for later, because the caller may free a save's memory next. */
  private synchronized void waitUntil(BooleanSupplier done, long millis) {
    long start = System.nanoTime();
    boolean interrupted = false;
    for (long left = millis;
        left > 0 && !done.getAsBoolean();
        left = millis - TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - start)) {
      try {
        wait(left);
      } catch (InterruptedException e) {
        interrupted = true;
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
