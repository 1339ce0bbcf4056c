package dev.cairn.tensors;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import dev.cairn.Checkpoint;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.ProgressListener;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.testkit.Blobs;
import dev.cairn.testkit.FaultyBackend;
import dev.cairn.testkit.StorageExtension;
import java.io.IOException;
import java.nio.file.FileAlreadyExistsException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.extension.ExtendWith;
import org.junit.jupiter.api.io.TempDir;

@ExtendWith(StorageExtension.class)
class ToolsTest {
  private static final ProgressListener SILENT = (id, done, total) -> {};

  @TempDir Path directory;

  private static TensorPart bytes(String name, String dtype, int elements, int... values) {
    TensorInfo tensor = TensorInfo.of(name, dtype, elements);
    TensorPart part = TensorPart.allocate(tensor, tensor.whole());
    IntStream.range(0, values.length).forEach(i -> part.buffer().put(i, (byte) values[i]));
    return part;
  }

  @Test
  void anExportJoinsSlicesConvertsFloatsAndCarriesTheRest(StorageManager storage) throws Exception {
    TensorInfo table = TensorInfo.of("table", "F32", 5, 4);
    List<TensorPart> others =
        List.of(
            bytes("packed", "F4", 6, 1, 2, 3),
            bytes("eight", "F8_E4M3", 2, 7, 8),
            Grids.whole(TensorInfo.of("count", "I64")),
            Grids.whole(TensorInfo.of("none", "I16", 0, 3)));
    Checkpoint saved =
        Grids.saveSlices(
            storage,
            List.of(
                Stream.concat(
                        others.stream(), Stream.of(Grids.part(table, table.whole().split(1, 0, 2))))
                    .toList(),
                List.of(
                    Grids.part(table, table.whole().split(1, 1, 2)),
                    Grids.floats("optimizer.state.0.exp_avg", 1))));
    AtomicLong left = new AtomicLong(-1);
    TensorExport.of(saved)
        .dtype("F64")
        .maxShardBytes(100)
        .progress((id, done, total) -> left.set(total - done))
        .writeTo(directory);

    Tensors exported = Tensors.of(directory.resolve("model.safetensors.index.json"));
    assertThat(exported.list()).hasSize(5);
    assertThat(Grids.read(exported, "table"))
        .isEqualTo(Grids.whole(TensorInfo.of("table", "F64", 5, 4)));
    for (TensorPart other : others) {
      assertThat(Grids.read(exported, other.tensor().name())).isEqualTo(other);
    }
    assertThat(exported.metadata()).isEqualTo(Map.of("format", "pt"));
    assertThat(left).hasValue(0);
    assertThatThrownBy(() -> TensorExport.of(saved).writeTo(directory))
        .isInstanceOf(FileAlreadyExistsException.class);
  }

  @Test
  void anExportLeavesOutTheOptimizerUnlessAskedAndNothingAfterDamage(
      StorageManager storage, FaultyBackend backend) throws IOException {
    try (StoreScope scope = storage.storePath("a")) {
      Grids.write(scope, "critic.model", 100, Grids.floats("w", 1), Grids.floats("b", 2));
      Grids.write(
          scope,
          "critic.optimizer",
          Long.MAX_VALUE,
          Grids.whole(TensorInfo.of("w.mean", "F32", 3 << 20)));
      scope.commit();
    }
    Checkpoint saved = storage.checkpoint("a");
    TensorExport.of(saved)
        .family("critic.model")
        .only("w"::equals)
        .writeTo(directory.resolve("plain"));
    assertThat(directory.resolve("plain").toFile().list()).containsExactly("model.safetensors");
    assertThat(Tensors.of(directory.resolve("plain")).list())
        .map(TensorInfo::name)
        .containsExactly("w");
    assertThat(Tensors.of(directory.resolve("plain")).metadata())
        .containsEntry("note", "ünchanged");
    TensorExport both = TensorExport.of(saved).family("critic.model").withOptimizer(true);
    both.writeTo(directory.resolve("both"));
    assertThat(directory.resolve("both").toFile().list())
        .containsExactlyInAnyOrder("model.safetensors", "optimizer.safetensors");

    Blobs.flipBit(backend, "a/files/critic.optimizer.safetensors");
    assertThatThrownBy(() -> both.writeTo(directory.resolve("damaged")))
        .isInstanceOf(CorruptCheckpointException.class);
    assertThat(directory.resolve("damaged")).isEmptyDirectory();
  }

  @Test
  void anExportRemovesWhatAKilledOneHasLeft(StorageManager storage) throws IOException {
    Checkpoint saved = Grids.store(storage, "a", Grids.floats("w", 1));
    List<String> unfinished = new ArrayList<>();
    TensorExport.of(saved)
        .progress(
            (id, done, total) ->
                unfinished.addAll(List.of(directory.resolve("first").toFile().list())))
        .writeTo(directory.resolve("first"));
    Path again = Files.createDirectory(directory.resolve("again"));
    Files.createFile(again.resolve(unfinished.get(0)));
    Path anothers = Files.createFile(again.resolve(unfinished.get(0).replace("model", "critic")));
    TensorExport.of(saved).writeTo(again);
    assertThat(again.toFile().list())
        .containsExactlyInAnyOrder("model.safetensors", anothers.getFileName().toString());
  }

  @Test
  void aDiffGivesEachTensorsChangeAndItsNan(StorageManager storage) throws IOException {
    float inf = Float.NEGATIVE_INFINITY;
    Checkpoint first =
        Grids.store(
            storage,
            "a",
            Grids.floats("w", 3, 4, inf),
            Grids.floats("same", 1),
            Grids.floats("bad", Float.NaN),
            Grids.floats("grown", 1),
            Grids.floats("gone", 1),
            bytes("packed", "F4", 2, 1));
    Checkpoint second =
        Grids.store(
            storage,
            "b",
            Grids.floats("w", 3, 4.5f, inf),
            Grids.floats("same", 1),
            Grids.floats("bad", Float.NaN),
            Grids.floats("grown", 1, Float.NaN),
            bytes("packed", "F4", 2, 2));
    storage.addMetric("b", "loss", 2);

    CheckpointDiff diff = CheckpointDiff.between(first, storage.checkpoint("b"), SILENT);
    assertThat(diff.isEqual()).isFalse();
    assertThat(diff.metadata())
        .containsExactly(new CheckpointDiff.Change<>("metric.loss", null, "2.0"));
    assertThat(diff.files()).map(CheckpointDiff.Change::name).containsExactly("model.safetensors");
    assertThat(diff.tensors())
        .map(
            change ->
                "%s %s %s %s %s %s"
                    .formatted(
                        change.name(),
                        change.equal(),
                        change.largestChange(),
                        change.relativeChange(),
                        change.nanBefore(),
                        change.nanAfter()))
        .containsExactly(
            "bad true 0.0 0.0 1 1",
            "gone false NaN NaN 0 0",
            "grown false NaN NaN 0 1",
            "packed false NaN NaN 0 0",
            "w false 0.5 0.1 0 0");
    assertThat(CheckpointDiff.between(second, second, SILENT).isEqual()).isTrue();
  }

  @Test
  void aLastByteThatDiffersMakesCheckpointsUnequal(StorageManager storage) throws IOException {
    TensorInfo tensor = TensorInfo.of("ids", "I64", 1 << 20);
    TensorPart changed = Grids.whole(tensor);
    changed.buffer().putLong((int) tensor.bytes() - 8, tensor.elements() + 2);
    CheckpointDiff diff =
        CheckpointDiff.between(
            Grids.store(storage, "a", Grids.whole(tensor)),
            Grids.store(storage, "b", changed),
            SILENT);
    assertThat(diff.isEqual()).isFalse();
    assertThat(diff.tensors()).singleElement().matches(change -> change.largestChange() == 3);
  }

  @Test
  void anAverageIsSummedInDoubleAndRecordsItsSources(StorageManager storage) throws IOException {
    List<Checkpoint> sources = new ArrayList<>();
    for (float value : new float[] {1e8f, 1, -1e8f, 3}) {
      sources.add(
          Grids.store(
              storage,
              "s" + sources.size(),
              Grids.floats("w", value, -0f),
              bytes("bn.num_batches_tracked", "I64", 1, sources.size()),
              bytes("mask", "BOOL", 2, 1)));
    }
    StorageMetadata saved = CheckpointAverage.store(storage, "soup", sources, SILENT);
    Tensors mean = Tensors.of(storage.checkpoint("soup"));
    assertThat(Grids.read(mean, "w")).isEqualTo(Grids.floats("w", 1, -0f));
    assertThat(Grids.read(mean, "bn.num_batches_tracked").buffer().getLong()).isEqualTo(3);
    assertThat(Grids.read(mean, "mask")).isEqualTo(bytes("mask", "BOOL", 2, 1));
    assertThat(saved.labels()).containsEntry("cairn.average_of", "s0/s1/s2/s3");
    assertThat(saved.diverged()).isFalse();
    List<Checkpoint> spoiled =
        List.of(
            Grids.store(storage, "good", Grids.floats("w", 1)),
            Grids.store(storage, "bad", Grids.floats("w", Float.NaN)));
    assertThatThrownBy(() -> CheckpointAverage.store(storage, "spoiled", spoiled, SILENT))
        .hasMessageContainingAll("w cannot be averaged: it has NaN in", "bad");
    assertThatThrownBy(() -> storage.fork("soup", "job"))
        .hasMessageContaining("no run can go on from it");
  }

  @Test
  void whatCannotBeAveragedIsNamedAndNothingIsStored(StorageManager storage) throws IOException {
    Checkpoint first = Grids.store(storage, "first", Grids.floats("w", 1), bytes("q", "I8", 1, 1));
    Checkpoint integers = Grids.store(storage, "integers", bytes("q", "I8", 1, 1));
    Map<String, List<Checkpoint>> cases =
        Map.of(
            "w cannot be averaged: it is F32 [1]",
                List.of(
                    first,
                    Grids.store(
                        storage, "longer", Grids.floats("w", 1, 2), bytes("q", "I8", 1, 1))),
            "but absent in", List.of(first, integers),
            "is of I8. Integers cannot be averaged",
                List.of(
                    first,
                    Grids.store(storage, "other", Grids.floats("w", 1), bytes("q", "I8", 1, 2))),
            "has no tensor of F64", List.of(integers, integers));
    cases.forEach(
        (message, sources) ->
            assertThatThrownBy(() -> CheckpointAverage.store(storage, "soup", sources, SILENT))
                .hasMessageContaining(message));
    assertThat(storage.list()).hasSize(4);
  }
}
