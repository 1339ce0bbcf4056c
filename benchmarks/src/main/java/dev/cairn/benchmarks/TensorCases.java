package dev.cairn.benchmarks;

import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.StorageManager;
import dev.cairn.benchmarks.Bench.Contender;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.Slices;
import dev.cairn.tensors.TensorExport;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import dev.cairn.tensors.Tensors;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;

/** Reading and joining the slices of two ranks. The peers read the very same files. */
final class TensorCases {
  private static final int READERS = 3;

  private TensorCases() {}

  static void run(Bench bench) throws Exception {
    if (!bench.wants("reshard", "reshard-across", "export")) {
      return;
    }
    int mib = bench.scaled(1_024);
    List<TensorInfo> tensors =
        IntStream.range(0, mib / Network.LAYER_MIB)
            .mapToObj(i -> TensorInfo.of(i + ".weight", "F32", Network.WIDTH, Network.WIDTH))
            .toList();
    ByteBuffer memory = ByteBuffer.allocateDirect(mib << 20);
    new Random(1).longs(memory.capacity() / Long.BYTES).forEach(memory::putLong);
    try (StorageManager storage = StorageManager.open(bench.fresh("slices").toString());
        Python python = new Python(bench.fresh("python"), mib)) {
      String id = save(storage, parts(tensors, 0, 2, memory));
      Path files = bench.directory().resolve("slices").resolve(id).resolve("files");
      for (int axis : List.of(0, 1)) {
        List<List<TensorPart>> byRank = parts(tensors, axis, READERS, memory);
        Bench.Action read =
            () -> {
              for (List<TensorPart> parts : byRank) {
                Tensors.of(storage.checkpoint(id)).read(parts);
              }
            };
        bench.compare(
            axis == 0 ? "reshard" : "reshard-across",
            axis == 0 ? 1 : 1.5,
            new Contender("Cairn", () -> Bench.time(read)),
            python.contender("DCP load", "dcp-reshard " + axis + " " + files));
      }
      Bench.Trial export =
          () -> {
            Path directory = bench.fresh("export");
            return Bench.time(() -> TensorExport.of(storage.checkpoint(id)).writeTo(directory));
          };
      bench.compare(
          "export",
          0.7,
          bench.warmed(new Contender("Cairn", export)),
          bench.warmed(python.contender("DCP consolidation + fsync", "dcp-consolidate 1 " + files)),
          bench.warmed(python.contender("without the fsync", "dcp-consolidate 0 " + files)));
    }
  }

  private static List<List<TensorPart>> parts(
      List<TensorInfo> tensors, int axis, int ranks, ByteBuffer memory) {
    List<List<TensorPart>> byRank = new ArrayList<>();
    int at = 0;
    for (int rank = 0; rank < ranks; rank++) {
      List<TensorPart> parts = new ArrayList<>();
      for (TensorInfo tensor : tensors) {
        Region region = tensor.whole().split(axis, rank, ranks);
        int bytes = (int) region.elements() * Float.BYTES;
        parts.add(new TensorPart(tensor, region, memory.slice(at, bytes)));
        at += bytes;
      }
      byRank.add(parts);
    }
    return byRank;
  }

  private static String save(StorageManager storage, List<List<TensorPart>> byRank)
      throws Exception {
    List<FutureTask<SaveResult>> ranks = new ArrayList<>();
    for (List<TensorPart> parts : byRank) {
      Ranks place = Ranks.of(ranks.size(), byRank.size());
      ranks.add(
          new FutureTask<>(
              () -> {
                try (Run run = Run.builder(storage, "job").ranks(place).build()) {
                  return Slices.of(parts).saveOnAllRanks(run, 1, draft -> {});
                }
              }));
    }
    ranks.forEach(rank -> new Thread(rank).start());
    ranks.get(1).get();
    return ranks.get(0).get().metadata().orElseThrow().storageId();
  }
}
