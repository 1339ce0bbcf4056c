package dev.cairn.benchmarks;

import ai.djl.Model;
import dev.cairn.Checkpoint;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.benchmarks.Bench.Contender;
import dev.cairn.internal.shared.LocalFiles;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.stream.Stream;

/** Saving to a disk, synced, and restoring from its page cache. */
final class DiskCases {
  private DiskCases() {}

  static void run(Bench bench) throws Exception {
    if (bench.wants(
        "save-disk",
        "save-disk-unwarmed",
        "save-djl",
        "restore-disk",
        "restore-bare",
        "restore-safetensors")) {
      try (Python python = new Python(bench.fresh("python"), bench.scaled(1_024));
          Network network = new Network(bench.scaled(1_024), 0)) {
        saveAndRestore(bench, python, network);
      }
    }
    if (bench.wants("resume-10k")) {
      findTheLatest(bench);
    }
  }

  static double save(Bench bench, Network network) throws Exception {
    try (StorageManager storage = StorageManager.open(bench.fresh("ours").toString())) {
      return network.timeSave(storage);
    }
  }

  static double resume(Bench bench, Network network) throws Exception {
    try (StorageManager storage =
        StorageManager.open(bench.directory().resolve("ours").toString())) {
      return network.timeResume(storage);
    }
  }

  private static void saveAndRestore(Bench bench, Python python, Network network) throws Exception {
    Contender ours = bench.warmed(new Contender("Cairn", () -> save(bench, network)));
    Bench.Trial modelSave =
        () -> {
          Path directory = bench.fresh("djl");
          return Bench.time(
              () -> {
                try (FileChannel file = FileChannel.open(network.saveWithDjl(directory))) {
                  file.force(true);
                }
                LocalFiles.syncDirectory(directory);
              });
        };
    bench.compare(
        "save-disk",
        0.8,
        ours,
        bench.warmed(python.contender("safetensors + fsync", "safetensors-save")),
        bench.warmed(python.contender("torch.save", "torch-save")),
        bench.warmed(python.contender("DCP", "dcp-save")),
        new Contender("the fsync alone", () -> bench.timeSync(bench.scaled(1_024))));
    bench.compare(
        "save-disk-unwarmed",
        0.8,
        new Contender("Cairn", () -> save(bench, network)),
        python.contender("safetensors + fsync", "safetensors-save"));
    bench.compare(
        "save-djl", 0.5, ours, bench.warmed(new Contender("Model.save + fsync", modelSave)));
    if (bench.wants("restore-disk", "restore-bare", "restore-safetensors")) {
      ours.trial().run();
      modelSave.run();
    }
    Bench.Trial modelLoad =
        () -> {
          try (Model model = Network.blank(bench.scaled(1_024))) {
            return Bench.time(() -> model.load(bench.directory().resolve("djl"), "network"));
          }
        };
    Contender resume = new Contender("Cairn", () -> resume(bench, network));
    bench.compare("restore-disk", 0.33, resume, new Contender("Model.load", modelLoad));
    bench.compare(
        "restore-safetensors",
        1.0,
        resume,
        python.contender("safetensors", "safetensors-load"),
        python.contender("torch.load", "torch-load"));
    bench.compare(
        "restore-bare",
        0.8,
        resume,
        new Contender("one thread's bare read", () -> bareRead(bench, network)));
  }

  /** Reads the very file of a resume, into the very memory, with no checksum. */
  private static double bareRead(Bench bench, Network network) throws Exception {
    List<ByteBuffer> memory =
        network.model.getBlock().getParameters().values().stream()
            .map(weight -> weight.getArray().toByteBuffer(true))
            .toList();
    try (Stream<Path> files = Files.walk(bench.directory().resolve("ours"));
        FileChannel in =
            FileChannel.open(
                files.filter(file -> file.endsWith("model.safetensors")).findAny().orElseThrow())) {
      in.position(in.size() - memory.stream().mapToLong(ByteBuffer::remaining).sum());
      return Bench.time(
          () -> {
            for (ByteBuffer buffer : memory) {
              Bench.expect(in.read(buffer) == buffer.limit());
            }
          });
    }
  }

  private static void findTheLatest(Bench bench) throws Exception {
    Path root = bench.fresh("many");
    try (StorageManager storage = StorageManager.open(root.toString())) {
      String first;
      try (StoreScope scope = storage.storePath()) {
        first = scope.commit().storageId();
      }
      for (int sequence = 1; sequence <= 10_000; sequence++) {
        Path copy =
            root.resolve(
                String.format(Locale.ROOT, "job-e000001-%06d-step%d-abcd", sequence, sequence));
        Files.copy(
            root.resolve(first + "/manifest.json"),
            Files.createDirectory(copy).resolve("manifest.json"));
      }
      Bench.Action listing =
          () -> {
            try (Stream<Path> entries = Files.list(root)) {
              Bench.expect(
                  entries.map(entry -> entry.getFileName().toString()).toList().size() > 10_000);
            }
          };
      bench.compare(
          "resume-10k",
          2.0,
          new Contender(
              "Cairn",
              () ->
                  meanOfMany(
                      () ->
                          Bench.expect(
                              Run.reader(storage, "job")
                                  .latest(Checkpoint::metadata)
                                  .isPresent()))),
          new Contender("one listing", () -> meanOfMany(listing)));
    }
  }

  private static double meanOfMany(Bench.Action action) throws Exception {
    double sum = 0;
    for (int i = 0; i < 30; i++) {
      sum += Bench.time(action);
    }
    return sum / 30;
  }
}
