package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/**
 * Streams share one budget of memory, however many there are and however they wait for each other.
 */
@Tag("large")
class ManyStreamsTest {
  private static final int STREAMS = 20;
  private static final int MIB = 20;

  @ParameterizedTest
  @ValueSource(strings = {"freely", "in step", "on one thread"})
  void twentyStreamsFitASmallHeap(String how, @TempDir Path data) throws IOException {
    try (S3Server server = S3Server.minio(data.resolve("minio")).orElseThrow()) {
      Path temporary = Files.createDirectory(data.resolve("tmp"));
      List<String> options =
          List.of("-Xmx128m", "-XX:TieredStopAtLevel=4", "-Djava.io.tmpdir=" + temporary);
      assertThat(Child.run(Child.java(ManyStreamsTest.class, options, server.uri("many"), how)))
          .isEqualToIgnoringNewLines(STREAMS * MIB + " MiB are whole");
      assertThat(temporary).isEmptyDirectory();
    }
  }

  public static void main(String[] args) throws Exception {
    int threads = args[1].equals("on one thread") ? 1 : STREAMS;
    CyclicBarrier step = new CyclicBarrier(args[1].equals("in step") ? threads : 1);
    byte[] noise = new byte[1 << 20];
    new Random(1).nextBytes(noise);
    ExecutorService pool = Executors.newCachedThreadPool();
    try (StorageManager storage = StorageManager.open(args[0]);
        StoreScope scope = storage.storePath("a")) {
      Callable<Boolean> writer =
          () -> {
            List<WritableByteChannel> own = new ArrayList<>();
            while (own.size() < STREAMS / threads) {
              own.add(scope.newChannel(UUID.randomUUID().toString()));
            }
            for (int mib = 0; mib < MIB; mib++) {
              for (WritableByteChannel out : own) {
                out.write(ByteBuffer.wrap(noise));
              }
              step.await(1, TimeUnit.MINUTES);
            }
            for (WritableByteChannel out : own) {
              out.close();
            }
            return true;
          };
      for (Future<Boolean> done : pool.invokeAll(Collections.nCopies(threads, writer))) {
        done.get();
      }
      long bytes = scope.commit().totalBytes();
      storage.checkpoint("a").verify();
      System.out.println((bytes >> 20) + " MiB are whole");
    } finally {
      pool.shutdown();
    }
  }
}
