package dev.cairn.bundle;

import dev.cairn.Run;
import dev.cairn.spark.BarrierJob;
import java.io.IOException;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;

/**
 * Saves in each store that it is given, and resumes on two ranks. It sees only Spark's jars and the
 * bundle.
 */
final class SparkJob {
  private SparkJob() {}

  public static void main(String[] stores) throws IOException {
    SparkConf settings =
        new SparkConf().setMaster("local[2]").setAppName("bundle").set("spark.ui.enabled", "false");
    try (JavaSparkContext spark = new JavaSparkContext(settings)) {
      for (String store : stores) {
        BarrierJob.of(spark, store, "job", 1).attempts(1).run(SparkJob::step);
        System.out.println(
            "Steps: " + BarrierJob.of(spark, store, "job", 2).attempts(1).run(SparkJob::step));
      }
    }
    // Spark 3.5's timer for barriers would keep the JVM alive.
    System.exit(0);
  }

  private static int step(Run run) throws IOException {
    int step = 1 + run.resumeOnAllRanks(found -> (int) found.readAllBytes("rank-0")[0]).orElse(0);
    // It is large enough to go up in parts.
    byte[] state = new byte[step == 1 ? 9 << 20 : 1];
    state[0] = (byte) step;
    run.saveOnAllRanks(step, draft -> draft.write("rank-" + run.ranks().rank(), state));
    return step;
  }
}
