package dev.cairn.djl.internal.engine;

import ai.djl.engine.Engine;
import dev.cairn.Ranks;
import java.util.Objects;
import org.jspecify.annotations.Nullable;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One job's use of the engine's generator, which all jobs of a process share. To seed it is to take
 * the {@link Turn}, which the job keeps until it has drawn all that it needs from that seed.
 *
 * <p>A rank of a distributed job takes no turns. It waits for the other ranks within its steps, so
 * ranks that held each other's engine would wait for ever.
 */
public final class SharedGenerator {
  private static final Logger log = LoggerFactory.getLogger(SharedGenerator.class);

  /** What this thread has set within a turn of its own, for the next job that it builds. */
  private static final ThreadLocal<Integer> SET_IN_TURN = new ThreadLocal<>();

  private static @Nullable Integer setByJob;
  private static @Nullable Integer setByUser;

  private final Engine engine;
  private final String run;
  private final @Nullable Turn turn;
  private int seed;

  /** The number of handovers at which the engine was given the seed, or -1 if it was not. */
  private long seededAt = -1;

  private boolean warned;

  /** Runs after each wait for the turn, which is where most interrupts find a job among several. */
  public Runnable afterWait = () -> {};

  public SharedGenerator(Engine engine, String run, Ranks ranks) {
    this.engine = engine;
    this.run = run;
    this.turn = ranks.worldSize() == 1 ? new Turn("run " + run) : null;
  }

  /** Keeps the seed that this thread has set in its turn, before another thread sets its own. */
  public static synchronized void keepForThread(Engine engine) {
    Integer current = engine.getSeed();
    if (current != null && !current.equals(setByJob)) {
      SET_IN_TURN.set(current);
    }
  }

  /** Returns the seed of a job that is built now and was given none. */
  public static @Nullable Integer takeDefaultSeed(Engine engine) {
    Integer own = SET_IN_TURN.get();
    SET_IN_TURN.remove();
    return own != null ? own : usersSeed(engine);
  }

  /**
   * Returns what the program last gave {@code setRandomSeed}, whatever jobs have given it since.
   */
  private static synchronized @Nullable Integer usersSeed(Engine engine) {
    Integer current = engine.getSeed();
    if (!Objects.equals(current, setByJob)) {
      setByUser = current;
    }
    return setByUser;
  }

  private static synchronized void set(Engine engine, int seed) {
    usersSeed(engine);
    engine.setRandomSeed(seed);
    setByJob = seed;
  }

  /** Waits for the turn, and seeds the engine and DJL's Java generator. */
  public void seed(int next) {
    awaitTurn();
    seed = next;
    set(engine, next);
    seededAt = Turn.handovers();
  }

  /**
   * Seeds for what comes next and gives up the turn. It never waits, because the caller may hold a
   * lock of its own that the job with the turn needs.
   */
  public void seedForLater(int next) {
    seed = next;
    seededAt = -1;
    if (turn == null || turn.takeIfFree()) {
      seed(next);
      release();
    }
  }

  /** Waits for the turn, and repeats the last seed if another job has come between. */
  public void take() {
    awaitTurn();
    if (wasUsedByOthers()) {
      seed(seed);
    }
  }

  private void awaitTurn() {
    if (turn != null) {
      turn.take();
      afterWait.run();
    }
  }

  /** Returns whether another thread has had the turn since this job's last seed. */
  public boolean wasUsedByOthers() {
    return turn != null && seededAt != Turn.handovers();
  }

  /** Warns once if the engine was seeded by code that does not take turns. */
  public void checkSeed() {
    if (!warned && !Objects.equals(engine.getSeed(), seed)) {
      warned = true;
      log.warn(
          "DJL's engine was seeded by other code in the middle of a step of run {}. Training goes on, but not bit for bit. Build models and data within EngineTurn.take(), and give each rank a process of its own",
          run);
    }
  }

  public void release() {
    if (turn != null) {
      turn.release();
    }
  }
}
