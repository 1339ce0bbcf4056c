package dev.cairn.djl;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.index.NDIndex;
import dev.cairn.Checkpoint;
import dev.cairn.Finding;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.spi.Backend;
import dev.cairn.spi.Transfers;
import dev.cairn.support.Child;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.Tensors;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.InMemoryBackend;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.lang.ref.WeakReference;
import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** A frozen base is stored once, and no change to it and no damage goes unnoticed. */
class FineTuneTest {
  private static final String BASE = "model-00001-of-00002.safetensors";
  private static final int WIDTH = 1_500;

  @TempDir private Path root;

  /** The first layer and the batch norm are frozen. The norm's statistics change all the same. */
  private static Job fineTune() throws IOException {
    Job job = new Job(Job.Recipe.ADAM, Job.optimizer(Job.Recipe.ADAM), WIDTH);
    job.model
        .getBlock()
        .getChildren()
        .subList(0, 2)
        .values()
        .forEach(block -> block.freezeParameters(true));
    return job;
  }

  private static NDArray base(Job job) {
    return job.model.getBlock().getParameters().valueAt(0).getArray();
  }

  private static void fit(Job job, StorageManager storage, String name) throws Exception {
    try (Run run = Run.builder(storage, name).retain(RetentionPolicy.last(2)).build();
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(2).reuseFrozen(true).build()) {
      checkpoints.fit(3, job.data, job.data);
    }
  }

  /** The first epoch is the best, by its high loss. The base is changed after the epoch given. */
  private static Map<String, ByteBuffer> endOnFirstEpoch(
      StorageManager storage, String name, int dieAt, int changeAfter) throws Exception {
    try (Job job = fineTune();
        Run run = Job.run(storage, name);
        DjlCheckpointer checkpoints =
            job.checkpoints(run)
                .reuseFrozen(true)
                .stopEarly(EarlyStopping.patience(9, "train_loss", MAX).endOnBest())
                .build()) {
      job.dieAtBatch = dieAt;
      FitResult result =
          checkpoints.fit(
              3,
              job.data,
              null,
              (done, metrics) -> {
                if (done == changeAfter) {
                  base(job).muli(0.999f);
                }
                return true;
              });
      assertThat(result.bestEpoch("train_loss", MAX)).hasValue(1);
      return job.weights();
    }
  }

  @Test
  void theBestWeightsShareTheBaseWithTheModelForAsLongAsItIsUnchanged() throws Exception {
    try (StorageManager storage = StorageManager.open(root.toString())) {
      assertThatThrownBy(() -> endOnFirstEpoch(storage, "job", 25, -1))
          .isInstanceOf(Job.Death.class);
      Map<String, ByteBuffer> best = endOnFirstEpoch(storage, "unbroken", -1, -1);

      Set<Object> baseFiles = new HashSet<>();
      for (StorageMetadata saved : Run.reader(storage, "unbroken").list()) {
        Checkpoint checkpoint = storage.checkpoint(saved.storageId());
        String family = saved.step().orElseThrow() == 30 ? "last" : "best";
        assertThat(Tensors.of(checkpoint, family).list())
            .extracting(TensorInfo::name)
            .contains("05Linear_weight")
            .doesNotContain("01Linear_weight");
        baseFiles.add(
            Files.getAttribute(root.resolve(saved.storageId() + "/files/" + BASE), "unix:ino"));
      }
      assertThat(baseFiles).as("copies of the base, which take turns").hasSize(2);
      assertThat(endOnFirstEpoch(storage, "job", -1, -1)).isEqualTo(best);

      assertThatThrownBy(() -> endOnFirstEpoch(storage, "changed", 25, 2))
          .isInstanceOf(Job.Death.class);
      assertThat(endOnFirstEpoch(storage, "changed", -1, 2)).isEqualTo(best);
    }
  }

  /** Checks the run "job" against one that was never stopped, and reuses nothing. */
  private static void assertSameBits(StorageManager storage) throws Exception {
    try (Job job = fineTune();
        Job resumed = fineTune();
        Run plain = Job.run(storage, "plain");
        DjlCheckpointer checkpoints = job.checkpoints(plain).everySteps(1_000).build()) {

      checkpoints.fit(3, job.data, job.data);
      fit(resumed, storage, "job");
      assertThat(resumed.seen).isEmpty();
      assertThat(resumed.weights()).isEqualTo(job.weights());
      assertThat(Job.result(storage, "job").get("optimizer.safetensors"))
          .isEqualTo(Job.result(storage, "plain").get("optimizer.safetensors"));
    }
  }

  private void flipBase(StorageManager storage, int fromNewest) {
    try {
      List<StorageMetadata> kept = Run.reader(storage, "job").list();
      Path file =
          root.resolve(kept.get(kept.size() - 1 - fromNewest).storageId() + "/files/" + BASE);
      byte[] content = Files.readAllBytes(file);
      content[content.length / 2] ^= 1;
      Files.write(file, content);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }

  @Test
  void anUnchangedBaseIsSentOnceAndNeedsNoRoomInASnapshot() throws Throwable {
    InMemoryBackend backend = new InMemoryBackend();
    AtomicInteger writes = new AtomicInteger();
    InvocationHandler counting =
        (proxy, method, arguments) -> {
          writes.addAndGet(
              method.getName().equals("write") && arguments[0].toString().endsWith(BASE) ? 1 : 0);
          try {
            return method.invoke(backend, arguments);
          } catch (InvocationTargetException e) {
            throw e.getCause();
          }
        };
    List<Boolean> background = new ArrayList<>();
    try (StorageManager storage =
            StorageManager.of(
                (Backend)
                    Proxy.newProxyInstance(
                        getClass().getClassLoader(), new Class<?>[] {Backend.class}, counting));
        Job job = fineTune()) {
      // The head and its moments take 36 bytes for each unit, the statistics 8, and the base 28.
      try (Run run = Job.run(storage, "job");
          DjlCheckpointer checkpoints =
              job.checkpoints(run)
                  .everySteps(4)
                  .reuseFrozen(true)
                  .snapshotLimit(50L * WIDTH)
                  .onSave(report -> background.add(report.inBackground()))
                  .build()) {
        checkpoints.fit(3, job.data, job.data);
      }
      assertThat(writes).hasValue(1);
      assertThat(background).startsWith(false, true, true, true);
      assertSameBits(storage);
    }
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void aChangeThatNoCrcShowsIsSaved(boolean asOnAGpu) throws Exception {
    // Adding the CRC's own polynomial to some bytes leaves their CRC32C as it was.
    byte[] polynomial = {(byte) 0xF1, 0x76, (byte) 0xEC, 0x05, 0x01};
    System.setProperty("dev.cairn.djl.forceCopy", "" + asOnAGpu);
    try (StorageManager storage = StorageManager.open(root.toString());
        Job job = fineTune();
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = job.checkpoints(run).reuseFrozen(true).build()) {
      checkpoints.resume();
      for (int place : List.of(0, 8_192, 4 * 4 * WIDTH - 8)) {
        checkpoints.save();
        ByteBuffer bytes = base(job).toByteBuffer(true);
        int before = Transfers.crc32c(bytes);
        for (int i = 0; i < polynomial.length; i++) {
          bytes.put(place + i, (byte) (bytes.get(place + i) ^ polynomial[i]));
        }
        assertThat(Transfers.crc32c(bytes)).isEqualTo(before);
        Map<String, ByteBuffer> changed = job.weights();
        checkpoints.save();
        base(job).muli(0);
        checkpoints.resume();
        assertThat(job.weights()).isEqualTo(changed);
      }
    } finally {
      System.clearProperty("dev.cairn.djl.forceCopy");
    }
  }

  @Test
  void aFlippedBitInTheBaseCostsOneCheckpoint() throws Exception {
    try (StorageManager storage = StorageManager.open(root.toString())) {
      for (int batches : List.of(9, 8)) {
        try (Job job = fineTune()) {
          job.dieAtBatch = batches;
          assertThatThrownBy(() -> fit(job, storage, "job")).isInstanceOf(Job.Death.class);
        }
        flipBase(storage, 0);
      }
      try (Job job = fineTune()) {
        fit(job, storage, "job");
        assertThat(job.seen).hasSizeLessThan(2 * 77 + 20);
      }
      assertSameBits(storage);
    }
  }

  @Test
  void ifEveryStoredCopyIsDamagedTheBaseIsWrittenFromItsTensors() throws Throwable {
    try (StorageManager storage = StorageManager.open(root.toString());
        Job job = fineTune();
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(4).reuseFrozen(true).build()) {
      checkpoints.fit(1, job.data, job.data);
      flipBase(storage, 0);
      flipBase(storage, 1);
      assertThat(Job.logOf(() -> checkpoints.fit(3, job.data, job.data)))
          .contains(BASE + " is written again");
      assertThat(storage.verifyAll().stream().skip(3)).isNotEmpty().allMatch(Finding::passed);
      assertSameBits(storage);
    }
  }

  /** The save would read that memory if the stored copy turned out to be lost. */
  @Test
  void aBaseThatIsSetAnewKeepsItsOldMemoryForASaveThatReusesIt() throws Exception {
    FaultyBackend backend = FaultyBackend.over(new InMemoryBackend());
    try (StorageManager storage = StorageManager.of(backend);
        Job job = fineTune();
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).everySteps(1).reuseFrozen(true).build()) {
      checkpoints.resume();
      WeakReference<ByteBuffer> old = setBaseToZeros(job);
      checkpoints.save();
      backend.once(operation -> operation.key().endsWith(BASE), FaultyBackend.Fault.STALL);
      checkpoints.afterStep();
      backend.awaitStall();
      setBaseToZeros(job);
      System.gc();
      boolean kept = old.get() != null;
      backend.release();
      assertThat(kept).isTrue();
    }
  }

  private static WeakReference<ByteBuffer> setBaseToZeros(Job job) {
    ByteBuffer zeros = ByteBuffer.allocateDirect((int) base(job).size() * Float.BYTES);
    base(job).set(zeros);
    return new WeakReference<>(zeros);
  }

  @Test
  void aBaseWithNaNMarksEveryCheckpointThatReusesIt() throws Exception {
    try (StorageManager storage = StorageManager.open(root.toString());
        Job job = fineTune();
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints =
            job.checkpoints(run).reuseFrozen(true).stopOnDivergence(false).build()) {
      checkpoints.resume();
      base(job).set(new NDIndex(0, 0), Float.NaN);
      for (int save = 0; save < 3; save++) {
        checkpoints.save();
      }
      assertThat(storage.list()).hasSize(3).allMatch(StorageMetadata::diverged);
    }
  }

  @Test
  @Tag("large")
  void aFineTuneThatIsKilledAgainAndAgainEndsWithTheSameBits() throws Exception {
    for (int steps : List.of(7, 6, 8, 5)) {
      try (Child child = Child.start(Map.of(), Child.java(FineTuneTest.class, List.of(), root))) {
        child.await(() -> child.out().lines().count() >= steps).kill();
        child.expect(137);
      }
    }
    try (StorageManager storage = StorageManager.open(root.toString());
        Job job = fineTune()) {
      fit(job, storage, "job");
      assertThat(job.seen).hasSizeLessThan(2 * 77);
      assertSameBits(storage);
    }
  }

  /** Takes a store, and trains slowly enough to be killed, with a line for each step. */
  public static void main(String[] args) throws Exception {
    try (StorageManager storage = StorageManager.open(args[0]);
        Job job = fineTune()) {
      job.onBatch =
          () -> {
            System.out.println("step");
            LockSupport.parkNanos(50_000_000);
          };
      fit(job, storage, "job");
    }
  }
}
