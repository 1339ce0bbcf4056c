package dev.cairn.release.programs;

import static dev.cairn.RetentionPolicy.Mode.MAX;
import static java.nio.charset.StandardCharsets.UTF_8;

import dev.cairn.Checkpoint;
import dev.cairn.CheckpointPinnedException;
import dev.cairn.Finding;
import dev.cairn.Ranks;
import dev.cairn.RestoreScope;
import dev.cairn.RetentionPolicy;
import dev.cairn.Run;
import dev.cairn.StorageManager;
import dev.cairn.StorageMetadata;
import dev.cairn.StoreScope;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.nio.file.Files;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import java.util.TreeMap;

/**
 * {@code write DIRECTORY} makes a store of each kind. {@code read DIRECTORY} prints what they hold,
 * and goes on working in them.
 */
public final class Stores {
  private static final RetentionPolicy POLICY =
      RetentionPolicy.last(2).plus(RetentionPolicy.best(1, "bleu", MAX));

  private Stores() {}

  public static void main(String[] args) throws IOException {
    try (StorageManager plain = StorageManager.open(args[1] + "/plain");
        StorageManager copy = StorageManager.open(args[1] + "/copy");
        StorageManager run = StorageManager.open(args[1] + "/run");
        StorageManager sharded = StorageManager.open(args[1] + "/sharded")) {
      if (args[0].equals("write")) {
        writePlain(plain);
        copy.copy(plain.checkpoint("held"));
        writeRun(run);
        saveSharded(sharded, 1);
      } else {
        readPlain("plain", plain);
        System.out.println("deleted " + plain.delete("released"));
        readPlain("copy", copy);
        readRun(run);
        describe("sharded", sharded);
        System.out.println("ranks resumed " + saveSharded(sharded, 2));
        describe("sharded", sharded);
      }
    }
  }

  private static byte[] twoBlocks() {
    byte[] bytes = new byte[(4 << 20) + 1];
    new Random(1).nextBytes(bytes);
    return bytes;
  }

  private static void writePlain(StorageManager storage) throws IOException {
    try (StoreScope scope = storage.storePath("held")) {
      Files.createDirectory(scope.path().resolve("empty"));
      scope.write("sub/a b.txt", "text".getBytes(UTF_8)).write("two-blocks", twoBlocks());
      scope.label("by", "me").metric("loss", Double.NaN).step(1).commit();
    }
    storage.addMetric("held", "late", 0.5);
    storage.pin("held");
    storage.unpin("held");
    storage.pin("held");
    try (StoreScope scope = storage.storePath("released")) {
      scope.write("file", new byte[0]).step(2).commit();
    }
    storage.pin("released");
    storage.unpin("released");
  }

  private static void readPlain(String name, StorageManager storage) throws IOException {
    describe(name, storage);
    try (RestoreScope scope = storage.restorePath("held")) {
      System.out.println(
          "restored "
              + List.of(
                  Files.readString(scope.path().resolve("sub/a b.txt")),
                  Files.isDirectory(scope.path().resolve("empty")),
                  Arrays.equals(
                      Files.readAllBytes(scope.path().resolve("two-blocks")), twoBlocks()),
                  scope.metadata().labels()));
    }
    try {
      storage.delete("held");
    } catch (CheckpointPinnedException e) {
      System.out.println("the pin held");
    }
  }

  /** Step 1 is pinned, and a late metric makes step 2 the best. Each step is a start of the job. */
  private static void writeRun(StorageManager storage) throws IOException {
    for (long step = 1; step <= 5; step++) {
      try (Run run = Run.builder(storage, "job").retain(POLICY).build()) {
        run.resume(Checkpoint::metadata);
        String id = save(run, step);
        if (step == 1) {
          storage.pin(id);
        } else if (step == 2) {
          storage.addMetric(id, "bleu", 0.9);
        }
      }
    }
  }

  private static void readRun(StorageManager storage) throws IOException {
    describe("run", storage);
    try (Run run = Run.builder(storage, "job").retain(POLICY).build()) {
      System.out.println("resumed " + run.resume(found -> text(found, "state")).orElseThrow());
      System.out.println("saved " + save(run, 6).replaceFirst("-step.*", ""));
    }
    describe("run", storage);
  }

  private static String save(Run run, long step) throws IOException {
    return run.save(step, draft -> draft.write("state", ("step " + step).getBytes(UTF_8)))
        .metadata()
        .orElseThrow()
        .storageId();
  }

  /** Resumes and saves on two ranks, and returns what each resumed. */
  private static List<String> saveSharded(StorageManager storage, long step) throws IOException {
    String[] resumed = new String[2];
    try (Transfers threads = new Transfers(1, 2, 1)) {
      threads.forEach(
          List.of(0, 1),
          rank -> {
            String shard = "shard-" + rank;
            try (Run run = Run.builder(storage, "job").ranks(Ranks.of(rank, 2)).build()) {
              resumed[rank] = run.resumeOnAllRanks(found -> text(found, shard)).orElse("nothing");
              run.saveOnAllRanks(step, draft -> draft.write(shard, shard.getBytes(UTF_8)));
            }
          });
    }
    return List.of(resumed);
  }

  private static String text(Checkpoint checkpoint, String name) throws IOException {
    return new String(checkpoint.readAllBytes(name), UTF_8);
  }

  private static void describe(String name, StorageManager storage) throws IOException {
    StringBuilder line = new StringBuilder(name + ":");
    for (StorageMetadata each : storage.list()) {
      line.append(' ').append(each.step().orElseThrow()).append(new TreeMap<>(each.metrics()));
      line.append(each.pinned() ? "pinned" : "");
    }
    List<Finding> findings = storage.verifyAll();
    System.out.println(line + ", verified " + findings.stream().filter(Finding::passed).count());
    findings.stream().filter(finding -> !finding.passed()).forEach(System.out::println);
  }
}
