package dev.cairn.benchmarks;

import ai.djl.nn.SequentialBlock;
import ai.djl.training.EasyTrain;
import ai.djl.training.dataset.Dataset;
import dev.cairn.Preemption;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.djl.Report;
import dev.cairn.djl.WarmUp;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.DoubleAdder;
import java.util.function.Consumer;

/** What background saves cost a model that is really training. */
final class TrainingCases {
  private static final int BATCH = 64;

  private TrainingCases() {}

  static void run(Bench bench) throws Exception {
    if (bench.wants("stall")) {
      stall(bench, "stall", 0.25, false);
    }
    if (bench.wants("stall-own-code")) {
      stall(bench, "stall-own-code", 1, true);
    }
    if (bench.wants("overhead")) {
      overhead(bench);
    }
  }

  private static Run run(StorageManager storage) throws IOException {
    return Run.builder(storage, "job").retain(RetentionPolicy.last(1)).build();
  }

  /**
   * The peers take their turn whenever one of our saves has ended, between two steps.
   *
   * @param ownCode whether the model has a block that is not DJL's, so that the default cannot
   *     overlap
   */
  private static void stall(Bench bench, String name, double target, boolean ownCode)
      throws Exception {
    int mib = bench.scaled(1_024);
    ByteBuffer from = ByteBuffer.allocateDirect(mib << 20);
    ByteBuffer to = ByteBuffer.allocateDirect(mib << 20);
    Map<String, List<Double>> seconds = new LinkedHashMap<>();
    try (Python python = new Python(bench.fresh("python"), mib);
        Network network = new Network(mib / 2, 0.9f);
        StorageManager storage = StorageManager.open(bench.fresh("ours").toString());
        Run run = run(storage);
        Preemption enough = Preemption.on(Set.of())) {
      if (ownCode) {
        ((SequentialBlock) network.model.getBlock()).add(outputs -> outputs);
      }
      Bench.Contender copy =
          new Bench.Contender(
              "a plain copy", () -> Bench.time(() -> to.put(0, from, 0, from.limit())));
      Consumer<Report> round =
          report -> {
            if (enough.isRequested()) {
              return;
            }
            Bench.Contender ours =
                new Bench.Contender("Cairn", () -> report.blocked().toNanos() / 1e9);
            for (Bench.Contender contender :
                List.of(ours, copy, python.contender("DCP async_save", "dcp-stall"))) {
              List<Double> times =
                  seconds.computeIfAbsent(contender.name(), key -> new ArrayList<>());
              try {
                times.add(contender.trial().run());
              } catch (Exception e) {
                throw new IllegalStateException(e);
              }
              if (times.size() == bench.rounds()) {
                enough.request("enough rounds");
              }
            }
          };
      try (DjlCheckpointer checkpoints =
          network
              .checkpoints(run)
              .everySteps(1)
              .skipWhenBusy(true)
              .stopOn(enough)
              .onSave(round)
              .build()) {
        checkpoints.fit(1, network.data(10_000, BATCH), null);
      }
    }
    bench.add(new Result(name, target, seconds, ""));
  }

  /**
   * Each epoch of about 30 s starts with a save. Wall time varies by a tenth, so this counts what
   * is taken from training: every other thread's processor time, and all cores while it is blocked.
   */
  private static void overhead(Bench bench) throws Exception {
    List<Double> all = new ArrayList<>();
    List<Double> training = new ArrayList<>();
    DoubleAdder blocked = new DoubleAdder();
    try (Network network = new Network(bench.scaled(128), 0.9f);
        StorageManager storage = StorageManager.open(bench.fresh("ours").toString());
        Run run = run(storage);
        DjlCheckpointer checkpoints =
            network
                .checkpoints(run)
                .everyEpochs(1)
                .onSave(report -> blocked.add(report.blocked().toNanos() / 1e9))
                .build()) {
      Dataset trial = network.data(10, BATCH);
      double step = Double.MAX_VALUE;
      for (int i = 0; i < 4; i++) {
        WarmUp tenSteps = () -> EasyTrain.fit(network.trainer, 1, trial, null);
        step = Math.min(step, Bench.time(() -> checkpoints.warmUp(tenSteps)) / 10);
      }
      int steps = (int) Math.ceil(bench.scaled(30_000) / 1e3 / step);
      // The first epoch has no save before it, and only sets the clocks.
      double[] last = new double[2];
      checkpoints.fit(
          1 + bench.rounds(),
          network.data(steps, BATCH),
          null,
          (epochs, metrics) -> {
            double process = ProcessorTime.ofProcess();
            double own = ProcessorTime.ofTraining();
            if (epochs > 1) {
              all.add(
                  process
                      - last[0]
                      + blocked.sumThenReset() * Runtime.getRuntime().availableProcessors());
              training.add(own - last[1]);
            }
            last[0] = process;
            last[1] = own;
            return true;
          });
    }
    Map<String, List<Double>> seconds = new LinkedHashMap<>();
    seconds.put("Cairn", all);
    seconds.put("the processor time of training alone", training);
    bench.add(new Result("overhead", 1.01, seconds, ""));
  }
}
