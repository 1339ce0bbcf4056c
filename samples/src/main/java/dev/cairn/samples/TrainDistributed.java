package dev.cairn.samples;

import ai.djl.Model;
import ai.djl.translate.TranslateException;
import dev.cairn.Preemption;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.internal.shared.Settings;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import picocli.CommandLine.Command;
import picocli.CommandLine.Mixin;

/** Data-parallel training. Every rank runs this same code, under whichever launcher started it. */
@Command(
    name = "train-distributed",
    description =
        "Trains a CNN on 28x28 images across the ranks of torchrun, srun, mpirun or an Indexed Job.",
    sortOptions = false)
public final class TrainDistributed implements Callable<Integer> {

  /** Above 75, because srun reports the highest status, and a failure must not be requeued. */
  private static final int PEER_LOST = 76;

  @Mixin private final Options options = new Options("train-distributed", 8);

  @Mixin private final Cnn cnn = new Cnn();

  private TrainDistributed() {}

  /** Runs one rank. The exit status is 75 if the job was preempted and should be run again. */
  public static void main(String[] args) {
    Options.execute(new TrainDistributed(), args);
  }

  @Override
  public Integer call() throws IOException, TranslateException {
    try (Preemption preemption = options.preemption()) {
      return Options.requeueAfterNotice(preemption, () -> trainUnlessPeerIsLost(preemption));
    }
  }

  private int trainUnlessPeerIsLost(Preemption preemption) throws IOException, TranslateException {
    try {
      return train(Ranks.detect(), preemption);
    } catch (IOException | UncheckedIOException e) {
      if (!(e instanceof Rabit.PeerLostException
          || e.getCause() instanceof Rabit.PeerLostException)) {
        throw e;
      }

      System.err.println("train-distributed: " + e.getMessage());
      return PEER_LOST;
    }
  }

  private int train(Ranks ranks, Preemption preemption) throws IOException, TranslateException {
    try (StorageManager storage = StorageManager.open(options.storage());
        StorageManager mirror = options.openMirror();
        Model model = Model.newInstance("cnn", Devices.choose(options.device, localRank()))) {
      Images images = cnn.images(model);
      Rabit rabit = Rabit.join(ranks);
      try (Run run = options.run(storage, mirror).ranks(ranks).collective(rabit).build()) {
        Optional<String> result = cnn.train(options, model, images, run, rabit, preemption);
        if (result.isPresent() && ranks.isChief()) {
          options.print(result.get());
        }
        return result.isPresent() ? 0 : Preemption.EXIT_CODE;
      }
    }
  }

  private static int localRank() {
    return Stream.of("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
        .flatMap(name -> Settings.environment(name).stream())
        .mapToInt(Settings::number)
        .findFirst()
        .orElse(0);
  }
}
