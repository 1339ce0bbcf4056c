package dev.cairn.samples;

import ai.djl.Model;
import ai.djl.translate.TranslateException;
import dev.cairn.Preemption;
import dev.cairn.Run;
import dev.cairn.spark.BarrierJob;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;
import picocli.CommandLine.Option;

/** The CNN on Spark. If an executor dies, all ranks go on from the last checkpoint. */
@Command(
    name = "train-spark",
    description = "Trains a CNN on 28x28 images as the ranks of a Spark barrier stage.",
    sortOptions = false)
public final class TrainSpark implements Callable<Integer> {
  @Mixin private final Options options = new Options("train-spark", 8);
  @Mixin private final Cnn cnn = new Cnn();

  @Option(
      names = "--ranks",
      paramLabel = "N",
      converter = Options.Positive.class,
      description = "The number of ranks, each in an executor of its own. Default: 2.")
  private int ranks = 2;

  private final List<String> arguments;

  private TrainSpark(List<String> arguments) {
    this.arguments = arguments;
  }

  /** Runs the driver. Without spark-submit, it starts a cluster on this machine. */
  public static void main(String[] args) {
    Options.execute(new TrainSpark(List.of(args)), args);
  }

  @Override
  public Integer call() throws IOException {
    options.requireTotalAndNoMirror();
    SparkConf settings =
        new SparkConf()
            .setIfMissing("spark.app.name", "train-spark")
            .setIfMissing("spark.scheduler.barrier.maxConcurrentTasksCheck.interval", "1s")
            .setIfMissing("spark.scheduler.barrier.maxConcurrentTasksCheck.maxFailures", "600");
    if (!settings.contains("spark.master")) {
      settings
          .setMaster("local-cluster[" + ranks + ",1,1024]")
          .set("spark.ui.enabled", "false")
          .set("spark.executor.extraClassPath", System.getProperty("java.class.path"));
    }
    try (JavaSparkContext spark = new JavaSparkContext(settings)) {
      List<String> flags = arguments;
      List<String> results =
          BarrierJob.of(spark, options.storage(), options.run, ranks)
              .configure(run -> parse(flags).options.configure(run, null))
              .run(run -> parse(flags).train(run));
      if (results.get(0).isEmpty()) {
        return Preemption.EXIT_CODE;
      }
      options.print(results.get(0));
      return 0;
    }
  }

  /** Executors get the flags as text. */
  private static TrainSpark parse(List<String> flags) {
    TrainSpark job = new TrainSpark(flags);
    Options.commandLine(job).parseArgs(flags.toArray(String[]::new));
    return job;
  }

  private String train(Run run) throws Exception {
    BarrierTaskContext task = BarrierTaskContext.get();
    String host =
        InetAddress.getByName(task.getTaskInfos()[0].address().replaceFirst(":[0-9]+$", ""))
            .getHostAddress();
    int port = Integer.parseInt(task.allGather(run.ranks().isChief() ? freePort(host) : "")[0]);
    // Rabit keeps its state in the thread, and Spark would give this one to the next attempt.
    ExecutorService thread = Executors.newSingleThreadExecutor();
    try {
      return thread.submit(() -> train(run, Rabit.join(run.ranks(), host, port))).get();
    } finally {
      thread.shutdownNow();
    }
  }

  private static String freePort(String host) throws IOException {
    try (ServerSocket probe = new ServerSocket(0, 1, InetAddress.getByName(host))) {
      return Integer.toString(probe.getLocalPort());
    }
  }

  private String train(Run run, Rabit rabit) throws IOException, TranslateException {
    // Signals belong to the executor.
    try (Preemption preemption = options.withDeadline(Preemption.on(Set.of()));
        Model model =
            Model.newInstance("cnn", Devices.choose(options.device, run.ranks().rank()))) {
      return cnn.train(options, model, cnn.images(model), run, rabit, preemption).orElse("");
    }
  }
}
