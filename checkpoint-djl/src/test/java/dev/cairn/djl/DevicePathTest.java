package dev.cairn.djl;

import static org.assertj.core.api.Assertions.assertThat;

import ai.djl.Device;
import ai.djl.engine.Engine;
import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import ai.djl.ndarray.NDScope;
import ai.djl.ndarray.index.NDIndex;
import ai.djl.ndarray.types.DataType;
import ai.djl.ndarray.types.Shape;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.djl.internal.engine.DeviceCopy;
import dev.cairn.djl.internal.engine.HostMemory;
import java.io.File;
import java.io.IOException;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Random;
import java.util.stream.LongStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** The path of a GPU's tensors, taken by the CPU's. */
class DevicePathTest {
  private static final List<DataType> TYPES =
      List.of(
          DataType.UINT8,
          DataType.FLOAT64,
          DataType.BOOLEAN,
          DataType.FLOAT16,
          DataType.INT8,
          DataType.FLOAT32,
          DataType.INT32,
          DataType.INT64);

  private final NDManager manager = NDManager.newBaseManager(Device.cpu());
  @TempDir Path root;

  @BeforeEach
  void forceCopies() {
    System.setProperty("dev.cairn.djl.forceCopy", "true");
  }

  @AfterEach
  void cleanUp() {
    System.clearProperty("dev.cairn.djl.forceCopy");
    manager.close();
  }

  private NDArray random(DataType type, long... shape) {
    return manager.randomInteger(0, 100, new Shape(shape), DataType.INT32).toType(type, false);
  }

  @Test
  void aTensorOfAnyShapeIsCutWhereverItsMemoryEnds() throws IOException {
    Random random = new Random(1);
    for (int round = 0; round < 300; round++) {
      long[] shape = LongStream.generate(() -> 1 + random.nextInt(9)).limit(round % 5).toArray();
      NDArray plain = random(TYPES.get(round % TYPES.size()), shape);
      NDArray array = random.nextBoolean() && shape.length > 1 ? plain.transpose() : plain;
      ByteBuffer all = ByteBuffer.allocate(array.toByteBuffer().limit());
      try (HostMemory memory = new HostMemory(Engine.getInstance(), 1 + random.nextInt(1000))) {
        ByteBuffer room = memory.bytes().position(random.nextInt(memory.bytes().limit()));
        DeviceCopy.plan(
            array,
            () -> room.hasRemaining() ? room : room.clear(),
            copy -> {
              assertThat(copy.host().alignmentOffset(0, array.getDataType().getNumOfBytes()))
                  .isZero();
              copy.toHost(manager);
              all.put(copy.host());
            });
      }
      assertThat(all.flip()).as("%s", array.getShape()).isEqualTo(array.toByteBuffer());
    }
  }

  private DjlCheckpointer tracking(Job job, Run run, List<NDArray> arrays) throws IOException {
    DjlCheckpointer.Builder builder = job.checkpoints(run).everySteps(1);
    for (int i = 0; i < arrays.size(); i++) {
      builder.track("array" + i, arrays.get(i));
    }
    return builder.build();
  }

  /** The second round reuses memory that the first one took under a scope of the caller's. */
  private void assertSnapshotsHold(List<NDArray> arrays) throws IOException {
    try (StorageManager storage = StorageManager.open(root.toString());
        Job job = new Job(Job.Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = tracking(job, run, arrays)) {
      checkpoints.resume();
      for (int round = 0; round < 2; round++) {
        scramble(arrays);
        List<NDArray> expected = arrays.stream().map(NDArray::duplicate).toList();
        try (NDScope scope = new NDScope()) {
          checkpoints.afterStep();
        }
        scramble(arrays);
        try (NDScope scope = new NDScope()) {
          checkpoints.resume();
        }
        for (int i = 0; i < arrays.size(); i++) {
          assertThat(arrays.get(i).contentEquals(expected.get(i))).as("array %d", i).isTrue();
          expected.get(i).close();
        }
      }
    }
  }

  private void scramble(List<NDArray> arrays) {
    for (NDArray array : arrays) {
      try (NDScope scope = new NDScope()) {
        array
            .stopGradient()
            .set(
                new NDIndex().addEllipseDim(),
                random(array.getDataType(), array.getShape().getShape()));
      }
    }
  }

  @Test
  void aSnapshotHoldsEveryTypeAndLayoutAsItWasAtTheCall() throws IOException {
    List<NDArray> arrays = new ArrayList<>();
    for (DataType type : TYPES) {
      arrays.addAll(
          List.of(
              random(type, 3), random(type), random(type, 0, 2), random(type, 5, 7).transpose()));
    }
    arrays.add(random(DataType.FLOAT32, 9, 9).get("1::2, 2:5"));
    arrays.add(random(DataType.FLOAT32, 4, 4));
    arrays.get(arrays.size() - 1).setRequiresGradient(true);
    assertSnapshotsHold(arrays);
  }

  @Test
  @Tag("large")
  void tensorsMayCrossTheEndsOfSegmentsAndOfStagingBlocks() throws IOException {
    assertSnapshotsHold(
        List.of(
            random(DataType.UINT8, 1001),
            random(DataType.FLOAT64, 3, 9_000_001),
            random(DataType.FLOAT32, 301, 7, 10_007).transpose(),
            random(DataType.FLOAT16, 5)));
  }

  @Test
  @Tag("large")
  void aRestoreThatFailsHalfWayLeavesTheNextOneWhole() throws IOException {
    NDArray array = random(DataType.FLOAT32, 70, 1 << 20);
    NDArray expected = array.duplicate();
    try (StorageManager storage = StorageManager.open(root.toString());
        Job job = new Job(Job.Recipe.ADAM);
        Run run = Job.run(storage, "job");
        DjlCheckpointer checkpoints = tracking(job, run, List.of(array))) {
      checkpoints.resume();
      checkpoints.save();
      array.addi(1);
      String damaged = checkpoints.save().orElseThrow().checkpoint().storageId();
      try (Stream<Path> files = Files.walk(root.resolve(damaged));
          RandomAccessFile file =
              new RandomAccessFile(
                  files.map(Path::toFile).max(Comparator.comparingLong(File::length)).orElseThrow(),
                  "rw")) {
        file.seek(200 << 20);
        file.writeLong(-1);
      }
      checkpoints.resume();
      assertThat(array.contentEquals(expected)).isTrue();
    }
  }
}
