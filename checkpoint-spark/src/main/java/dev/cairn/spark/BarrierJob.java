package dev.cairn.spark;

import static java.util.Objects.requireNonNull;

import dev.cairn.Run;
import dev.cairn.StaleWriterException;
import dev.cairn.internal.shared.Settings;
import java.io.IOException;
import java.io.Serializable;
import java.util.Collections;
import java.util.List;
import java.util.UUID;
import org.apache.spark.SparkException;
import org.apache.spark.api.java.JavaRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.rdd.RDD;
import org.apache.spark.util.SerializableConfiguration;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import scala.reflect.ClassTag;

/**
 * Runs a function as the ranks of a barrier stage, each with an open {@link Run}.
 *
 * <pre>{@code
 * List<Double> losses =
 *     BarrierJob.of(spark, "hdfs:///exp-7", "mnist", 4)
 *         .configure(run -> run.retain(RetentionPolicy.last(3)))
 *         .run(run -> train(run));
 * }</pre>
 *
 * <p>When one task fails, Spark kills the others, and gives the job up. This then starts all of
 * them again, so the function should begin with {@link Run#resumeOnAllRanks}. Each attempt is a new
 * start of the run, which shuts out any task that is left from an earlier one.
 */
public final class BarrierJob {
  private static final Logger log = LoggerFactory.getLogger(BarrierJob.class);
  private static final String INTERRUPT = "spark.job.interruptOnCancel";

  /** What each rank does. It is sent to the executors. */
  @FunctionalInterface
  public interface Rank<T> extends Serializable {
    /** Returns a result that Spark can serialize. The run is closed afterwards. */
    T call(Run run) throws Exception;
  }

  /** Gives each rank's run its settings. It is sent to the executors. */
  @FunctionalInterface
  public interface Setup extends Serializable {
    /** Sets anything but the ranks, which come from Spark. */
    void apply(Run.Builder run) throws Exception;
  }

  private final JavaSparkContext spark;
  private final String store;
  private final String name;
  private final int ranks;
  private Setup setup = run -> {};
  private int attempts = 4;

  private BarrierJob(JavaSparkContext spark, String store, String name, int ranks) {
    this.spark = spark;
    this.store = store;
    this.name = name;
    this.ranks = Settings.within("The number of ranks", ranks, 1, Integer.MAX_VALUE);
  }

  /**
   * Describes a job. The cluster needs a free slot for every rank at once.
   *
   * @param store a URI, or a path that all executors share. For {@code hdfs://}, Spark's Hadoop
   *     configuration applies
   * @param name the run's name
   */
  public static BarrierJob of(JavaSparkContext spark, String store, String name, int ranks) {
    return new BarrierJob(spark, store, name, ranks);
  }

  /** Sets the run's retention policy and other settings. */
  public BarrierJob configure(Setup setup) {
    this.setup = requireNonNull(setup);
    return this;
  }

  /** Sets how often the stage is tried in all. The default is 4. */
  public BarrierJob attempts(int attempts) {
    this.attempts = Settings.within("The number of attempts", attempts, 1, Integer.MAX_VALUE);
    return this;
  }

  /**
   * Runs the ranks until all succeed in one attempt, and returns their results in their order.
   *
   * @throws StaleWriterException at once, if another driver has taken the run over
   * @throws IOException if the last attempt fails, or Spark refuses or cancels the job
   * @throws IllegalArgumentException if the store's URI or the run's name is not valid
   */
  public <T> List<T> run(Rank<T> rank) throws IOException {
    RankTask<T> task =
        new RankTask<>(
            RankTask.absolute(store),
            name,
            new SerializableConfiguration(spark.hadoopConfiguration()),
            setup,
            rank,
            UUID.randomUUID().toString(),
            1);
    task.check();
    String earlier = spark.getLocalProperty(INTERRUPT);
    // A rank that waits for a dead one would hold the slot that the next attempt needs.
    spark.setLocalProperty(INTERRUPT, "true");
    try {
      for (; ; task = task.again()) {
        try {
          return launch(task);
        } catch (SparkException e) {
          judge(e, task.attempt());
        }
      }
    } finally {
      spark.setLocalProperty(INTERRUPT, earlier);
    }
  }

  /** Scala throws the checked exception without declaring it. */
  private <T> List<T> launch(RankTask<T> task) throws SparkException {
    ClassTag<T> any = ClassTag.apply(Object.class);
    RDD<Integer> slots = spark.parallelize(Collections.nCopies(ranks, 0), ranks).rdd();
    return JavaRDD.fromRDD(slots.barrier().mapPartitions(task, false, any), any).collect();
  }

  /**
   * Returns if another attempt is due. Of a barrier task's exception, only the text reaches the
   * driver.
   */
  private void judge(SparkException failure, int attempt) throws IOException {
    String text = String.valueOf(failure.getMessage());
    String reason =
        text.lines()
            .filter(line -> !line.isBlank() && !line.startsWith("\t"))
            .limit(2)
            .reduce((first, second) -> second)
            .orElse(text);
    String stale = StaleWriterException.class.getName() + ": ";
    if (reason.contains(stale)) {
      throw new StaleWriterException(reason.substring(reason.indexOf(stale) + stale.length()));
    } else if (!text.contains("failed barrier ResultStage")) {
      throw new IOException(
          "Spark did not run " + name + ": " + text.lines().findFirst().orElse(""), failure);
    } else if (attempt == attempts) {
      throw new IOException(
          "Run " + name + " failed in all " + attempts + " attempts. The last: " + reason, failure);
    }
    log.warn(
        "Attempt {} of {} at run {} failed, so all ranks start again: {}",
        attempt,
        attempts,
        name,
        reason);
  }
}
