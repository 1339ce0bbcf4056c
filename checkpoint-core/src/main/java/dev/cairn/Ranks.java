package dev.cairn;

import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.jspecify.annotations.Nullable;

/**
 * One process's place in a job: its rank, from 0, and the number of ranks. Rank 0 is the chief.
 *
 * <pre>{@code
 * Run run = Run.builder(storage, "mnist").ranks(Ranks.of(partition, partitions)).build();
 * }</pre>
 */
public final class Ranks {
  /** The variables in which one launcher gives the rank and the world size. */
  private record Launcher(String rank, String size) {}

  private static final Launcher TORCHRUN = new Launcher("RANK", "WORLD_SIZE");
  private static final Launcher OPEN_MPI =
      new Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
  private static final Launcher SLURM_STEP = new Launcher("SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
  private static final Launcher INDEXED_JOB = new Launcher("JOB_COMPLETION_INDEX", "WORLD_SIZE");

  private final int rank;
  private final int worldSize;

  private Ranks(int rank, int worldSize) {
    this.rank = rank;
    this.worldSize = worldSize;
  }

  /** Returns the only rank of a job with one process. */
  public static Ranks single() {
    return new Ranks(0, 1);
  }

  /**
   * Returns a place that the caller knows, as under Spark.
   *
   * @throws IllegalArgumentException unless the rank is from 0 to {@code worldSize - 1}
   */
  public static Ranks of(int rank, int worldSize) {
    if (rank < 0 || rank >= worldSize) {
      throw new IllegalArgumentException(
          "There is no rank " + rank + " in a world of " + worldSize);
    }
    return new Ranks(rank, worldSize);
  }

  /** Reads the place from this process's environment, as {@link #detect(Map)} does. */
  public static Ranks detect() {
    return detect(System.getenv());
  }

  /**
   * Reads the place from the variables of torchrun, Open MPI, a Slurm step or a Kubernetes Indexed
   * Job. The first of these wins, because each can be started by those after it. With none of their
   * variables, or in a Slurm batch script, the job has one rank.
   *
   * @throws IllegalStateException naming variables that are half-set or contradict each other
   */
  public static Ranks detect(Map<String, String> environment) {
    Map<String, String> env = new TreeMap<>(environment);
    env.values().removeIf(String::isBlank);
    if (env.containsKey(TORCHRUN.rank())) {
      return checked(read(TORCHRUN, env), env);
    }
    if (env.containsKey("LOCAL_RANK")) {
      throw halfSet("LOCAL_RANK", TORCHRUN.rank(), env);
    }
    Launcher launcher;
    if (env.containsKey(OPEN_MPI.rank()) || env.containsKey(OPEN_MPI.size())) {
      launcher = OPEN_MPI;
    } else if (env.containsKey(SLURM_STEP.size())
        || !env.getOrDefault(SLURM_STEP.rank(), "0").strip().equals("0")) {
      // A batch script has SLURM_PROCID=0 and SLURM_NTASKS too, although it is one process.
      launcher = SLURM_STEP;
    } else if (env.containsKey(INDEXED_JOB.rank())) {
      launcher = INDEXED_JOB;
    } else if (env.containsKey(TORCHRUN.size())) {
      launcher = TORCHRUN;
    } else {
      return single();
    }
    Ranks ranks = read(launcher, env);
    if (env.containsKey(TORCHRUN.size()) && number(TORCHRUN.size(), env) != ranks.worldSize) {
      throw refusal(show(TORCHRUN.size(), env) + " contradicts " + show(launcher.size(), env));
    }
    return ranks;
  }

  /**
   * An outer launcher starts one torchrun for each of its own ranks. A RANK that was exported once
   * for all of them instead would make every process the chief.
   */
  private static Ranks checked(Ranks ranks, Map<String, String> env) {
    for (Launcher outer : List.of(OPEN_MPI, SLURM_STEP)) {
      if (env.containsKey(outer.size()) && env.containsKey(outer.rank())) {
        if (number(outer.size(), env) > ranks.worldSize) {
          throw refusal(show(TORCHRUN.size(), env) + " contradicts " + show(outer.size(), env));
        } else if (!env.containsKey("LOCAL_RANK") && number(outer.rank(), env) > ranks.rank) {
          throw refusal(show(TORCHRUN.rank(), env) + " contradicts " + show(outer.rank(), env));
        }
      }
    }
    return ranks;
  }

  private static Ranks read(Launcher launcher, Map<String, String> env) {
    if (!env.containsKey(launcher.size())) {
      throw halfSet(launcher.rank(), launcher.size(), env);
    } else if (!env.containsKey(launcher.rank())) {
      throw halfSet(launcher.size(), launcher.rank(), env);
    }
    int rank = number(launcher.rank(), env);
    int size = number(launcher.size(), env);
    if (rank >= size) {
      throw refusal(show(launcher.rank(), env) + " is not below " + show(launcher.size(), env));
    }
    return new Ranks(rank, size);
  }

  private static int number(String name, Map<String, String> env) {
    String value = env.getOrDefault(name, "").strip();
    if (!value.matches("[0-9]{1,9}")) {
      throw refusal(show(name, env) + " is not a whole number");
    }
    return Integer.parseInt(value);
  }

  private static String show(String name, Map<String, String> env) {
    return name + "=" + env.get(name);
  }

  private static IllegalStateException halfSet(
      String set, String missing, Map<String, String> env) {
    return refusal(show(set, env) + " is ambiguous without " + missing);
  }

  private static IllegalStateException refusal(String reason) {
    return new IllegalStateException(
        "Cannot tell this process's rank: "
            + reason
            + ". Mend the environment, or pass Ranks.of(rank, worldSize)");
  }

  /** Returns the rank, from 0. */
  public int rank() {
    return rank;
  }

  /** Returns the number of ranks. */
  public int worldSize() {
    return worldSize;
  }

  /** Returns whether this is rank 0, the one that commits and deletes. */
  public boolean isChief() {
    return rank == 0;
  }

  @Override
  public boolean equals(@Nullable Object other) {
    return other instanceof Ranks that && rank == that.rank && worldSize == that.worldSize;
  }

  @Override
  public int hashCode() {
    return 31 * rank + worldSize;
  }

  @Override
  public String toString() {
    return "rank " + rank + " of " + worldSize;
  }
}
