package dev.cairn.benchmarks;

import ai.djl.Model;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.types.Shape;
import ai.djl.nn.Parameter;
import ai.djl.training.DefaultTrainingConfig;
import ai.djl.training.EasyTrain;
import ai.djl.training.Trainer;
import ai.djl.training.dataset.ArrayDataset;
import ai.djl.training.dataset.Batch;
import ai.djl.training.dataset.Dataset;
import ai.djl.training.initializer.XavierInitializer;
import ai.djl.training.loss.Loss;
import ai.djl.training.optimizer.Optimizer;
import ai.djl.training.tracker.Tracker;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.DjlCheckpointer;
import dev.cairn.support.S3Server;
import dev.cairn.support.Server;
import java.net.URI;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.HexFormat;
import java.util.Map;
import software.amazon.awssdk.auth.credentials.AwsBasicCredentials;
import software.amazon.awssdk.auth.credentials.StaticCredentialsProvider;
import software.amazon.awssdk.regions.Region;
import software.amazon.awssdk.services.s3.S3Client;
import software.amazon.awssdk.services.s3.model.NoSuchKeyException;

/**
 * One start of the job that {@link GoodputCase} kills. It prints {@code begin TIME STEP} and {@code
 * end TIME STEP} around each step, and {@code done TIME DIGEST} once the last save is stored.
 */
final class GoodputJob {
  static final int STEP_MILLIS = 500;
  private static final int BATCH = 8;
  private static final String PEER_KEY = "peer/network.params";

  enum Side {
    CAIRN,
    PLAIN,
    UNBROKEN
  }

  private final Side side;
  private final int epochs;
  private final int stepsPerEpoch;
  private final Model model = Network.blank(Network.LAYER_MIB);
  private final Optimizer optimizer =
      Optimizer.sgd().setLearningRateTracker(Tracker.fixed(0.01f)).optMomentum(0.9f).build();
  private final Dataset data;

  private GoodputJob(Side side, int epochs, int stepsPerEpoch) {
    this.side = side;
    this.epochs = epochs;
    this.stepsPerEpoch = stepsPerEpoch;
    // Every row differs, so a resume at the wrong batch shows in the bits. Nothing is shuffled, so
    // one unbroken run is the reference of both sides.
    NDArray rows =
        model.getNDManager().randomNormal(new Shape((long) stepsPerEpoch * BATCH, Network.WIDTH));
    data =
        new ArrayDataset.Builder().setData(rows).optLabels(rows).setSampling(BATCH, false).build();
  }

  /** Takes the side, epochs, steps in each, milliseconds between Cairn's saves, and the store. */
  public static void main(String[] args) throws Exception {
    Engine.getInstance().setRandomSeed(1);
    GoodputJob job =
        new GoodputJob(Side.valueOf(args[0]), Integer.parseInt(args[1]), Integer.parseInt(args[2]));
    switch (job.side) {
      case CAIRN -> job.withCairn(args[4], Duration.ofMillis(Long.parseLong(args[3])));
      case PLAIN -> job.withModelSave(URI.create(args[4]));
      case UNBROKEN -> job.unbroken();
    }
  }

  private void withCairn(String store, Duration interval) throws Exception {
    Trainer trainer = trainer();
    try (StorageManager storage = StorageManager.open(store);
        Run run =
            Run.builder(storage, "job")
                .retain(RetentionPolicy.last(3))
                .tolerateOutages(Duration.ofMinutes(30))
                .build();
        // In this loop the whole snapshot is taken between steps, as it is for tensors on a GPU.
        DjlCheckpointer checkpoints =
            DjlCheckpointer.builder(run, trainer, optimizer).every(interval).build()) {
      checkpoints.resume();
      while (checkpoints.position().epoch() < epochs) {
        for (Batch batch : checkpoints.batches(data)) {
          step(trainer, batch, checkpoints.position().step());
          checkpoints.afterStep();
        }
        checkpoints.afterEpoch(Map.of());
      }
      checkpoints.saveOnAllRanks();
    }
    done();
  }

  private void withModelSave(URI endpoint) throws Exception {
    // A new directory for each start, because a preempted node takes its disk with it.
    Path directory = Files.createTempDirectory("peer");
    Path file = directory.resolve("network-0000.params");
    try (S3Client s3 =
        S3Client.builder()
            .endpointOverride(endpoint)
            .forcePathStyle(true)
            .region(Region.US_EAST_1)
            .credentialsProvider(
                StaticCredentialsProvider.create(
                    AwsBasicCredentials.create(S3Server.ACCESS_KEY, S3Server.SECRET_KEY)))
            .build()) {
      int first;
      try {
        Map<String, String> metadata =
            s3.getObject(get -> get.bucket(Server.BUCKET).key(PEER_KEY), file).metadata();
        first = Integer.parseInt(metadata.get("epochs"));
        model.load(directory, "network");
      } catch (NoSuchKeyException e) {
        first = 0;
      }
      Trainer trainer = trainer();
      for (int epoch = first; epoch < epochs; epoch++) {
        epoch(trainer, epoch);
        // This names the file, so each save replaces the one before.
        model.setProperty("Epoch", "0");
        model.save(directory, "network");
        Map<String, String> metadata = Map.of("epochs", Integer.toString(epoch + 1));
        s3.putObject(put -> put.bucket(Server.BUCKET).key(PEER_KEY).metadata(metadata), file);
      }
    }
    done();
  }

  private void unbroken() throws Exception {
    Trainer trainer = trainer();
    for (int epoch = 0; epoch < epochs; epoch++) {
      epoch(trainer, epoch);
    }
    done();
  }

  private Trainer trainer() {
    Trainer trainer =
        model.newTrainer(
            new DefaultTrainingConfig(Loss.l2Loss())
                .optOptimizer(optimizer)
                .optInitializer(new XavierInitializer(), Parameter.Type.WEIGHT));
    trainer.initialize(new Shape(1, Network.WIDTH));
    return trainer;
  }

  private void epoch(Trainer trainer, int epoch) throws Exception {
    long step = (long) epoch * stepsPerEpoch;
    for (Batch batch : trainer.iterateDataset(data)) {
      step(trainer, batch, step++);
    }
  }

  private void step(Trainer trainer, Batch batch, long step) throws InterruptedException {
    long begin = System.currentTimeMillis();
    System.out.println("begin " + begin + " " + step);
    try (batch) {
      EasyTrain.trainBatch(trainer, batch);
      trainer.step();
    }
    if (side != Side.UNBROKEN) {
      Thread.sleep(Math.max(0, begin + STEP_MILLIS - System.currentTimeMillis()));
    }
    System.out.println("end " + System.currentTimeMillis() + " " + step);
  }

  private void done() throws Exception {
    long now = System.currentTimeMillis();
    MessageDigest digest = MessageDigest.getInstance("SHA-256");
    for (Parameter parameter : model.getBlock().getParameters().values()) {
      digest.update(parameter.getArray().toByteBuffer());
    }
    System.out.println("done " + now + " " + HexFormat.of().formatHex(digest.digest()));
  }
}
