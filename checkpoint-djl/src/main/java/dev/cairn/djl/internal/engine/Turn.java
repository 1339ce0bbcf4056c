package dev.cairn.djl.internal.engine;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.Set;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A claim on the engine, which has one random generator and one gradient collector for the whole
 * process. Threads get it in the order in which they ask. A thread may hold several claims at once,
 * and any thread may release one.
 */
public final class Turn {
  private static final Logger log = LoggerFactory.getLogger(Turn.class);
  private static final long LOOK_MILLIS = 1_000;
  private static final long REMINDER_NANOS = TimeUnit.MINUTES.toNanos(1);

  /** The first thread has the engine. This is also the lock for all else here. */
  private static final Deque<Thread> LINE = new ArrayDeque<>();

  private static final Set<Turn> HELD = new LinkedHashSet<>();
  private static final AtomicLong IDS = new AtomicLong();
  private static long lastThread;
  private static long lastTurn;
  private static long handovers;

  private final long id = IDS.incrementAndGet();
  private final String owner;

  public Turn(String owner) {
    this.owner = owner;
  }

  /** Returns how often the engine has passed to another owner on another thread. */
  static long handovers() {
    synchronized (LINE) {
      return handovers;
    }
  }

  /** Waits for the engine, unless this holds it. An interrupt is kept for the caller. */
  public void take() {
    synchronized (LINE) {
      if (!takeIfFree()) {
        LINE.add(Thread.currentThread());
        waitInLine();
        grant();
      }
    }
  }

  /** Returns whether this holds the engine now. */
  boolean takeIfFree() {
    synchronized (LINE) {
      passOverTheDead();
      if (LINE.isEmpty()) {
        LINE.add(Thread.currentThread());
      }
      if (!HELD.contains(this) && isFirst()) {
        grant();
      }
      return HELD.contains(this);
    }
  }

  private static void passOverTheDead() {
    if (!LINE.isEmpty() && !LINE.element().isAlive()) {
      HELD.clear();
      passOn();
    }
  }

  private static boolean isFirst() {
    return LINE.element().equals(Thread.currentThread());
  }

  private void waitInLine() {
    boolean interrupted = false;
    long reminded = System.nanoTime();
    while (!isFirst()) {
      try {
        LINE.wait(LOOK_MILLIS);
      } catch (InterruptedException e) {
        interrupted = true;
      }
      passOverTheDead();
      if (System.nanoTime() - reminded > REMINDER_NANOS && !isFirst()) {
        reminded = System.nanoTime();
        log.warn(
            "The thread {} is waiting for DJL's engine, which {} holds on the thread {}. A loop holds it from taking a batch until afterStep, afterEpoch or close",
            Thread.currentThread().getName(),
            HELD.stream().map(turn -> turn.owner).collect(Collectors.joining(" and ")),
            LINE.element().getName());
      }
    }
    if (interrupted) {
      Thread.currentThread().interrupt();
    }
  }

  private void grant() {
    long thread = Thread.currentThread().getId();
    if (thread != lastThread && id != lastTurn) {
      handovers++;
    }
    lastThread = thread;
    lastTurn = id;
    HELD.add(this);
  }

  /** Does nothing unless this holds the engine. */
  public void release() {
    synchronized (LINE) {
      if (HELD.remove(this) && HELD.isEmpty()) {
        passOn();
      }
    }
  }

  private static void passOn() {
    LINE.remove();
    LINE.notifyAll();
  }
}
