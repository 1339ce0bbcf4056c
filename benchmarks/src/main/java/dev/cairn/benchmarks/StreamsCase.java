package dev.cairn.benchmarks;

import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.internal.task.Workers;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.util.List;
import java.util.stream.IntStream;

/** Twenty threads that each stream 20 MiB to S3, in a process with a heap of 256 MiB. */
public final class StreamsCase {
  private static final int THREADS = 20;

  private StreamsCase() {}

  static void run(Bench bench) throws Exception {
    if (bench.wants("streams")) {
      int rounds = bench.scaled(40);
      try (S3Server minio = S3Server.minioBinary(bench.fresh("minio"), Child.freePort())) {
        List<String> options =
            List.of("-Xmx256m", "-XX:-UseSerialGC", "-XX:+UseG1GC", "-XX:TieredStopAtLevel=4");
        double failed =
            Double.parseDouble(
                Child.run(Child.java(StreamsCase.class, options, minio.uri("streams"), rounds)));
        bench.add("streams", 0, "rounds out of memory, of " + rounds, List.of(failed, failed), "");
      }
    }
  }

  /** Takes a store and a number of rounds, and prints how many ran out of memory. */
  public static void main(String[] args) throws Exception {
    int failed = 0;
    try (StorageManager storage = StorageManager.open(args[0]);
        Workers threads = new Workers(THREADS)) {
      for (int round = Integer.parseInt(args[1]); round > 0; round--) {
        try (StoreScope scope = storage.storePath()) {
          threads.forEach(
              IntStream.range(0, THREADS).boxed().toList(),
              file -> {
                try (WritableByteChannel out = scope.newChannel("file-" + file)) {
                  ByteBuffer piece = ByteBuffer.allocate(64 << 10);
                  for (int written = 0; written < 20 << 20; ) {
                    written += out.write(piece.clear());
                  }
                }
              });
          storage.delete(scope.commit().storageId());
        } catch (OutOfMemoryError e) {
          failed++;
        }
      }
    }
    System.out.println(failed);
  }
}
