package dev.cairn.s3;

import static org.assertj.core.api.Assertions.assertThat;

import dev.cairn.StorageManager;
import dev.cairn.StoreScope;
import dev.cairn.support.Child;
import dev.cairn.support.S3Server;
import dev.cairn.support.Wire;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

@Tag("large")
class HugeFileTest {
  private static final long SIZE = 6L << 30;

  @Test
  void sixGibibytesRoundTripThroughMinioInASmallHeap(@TempDir Path data) throws IOException {
    try (S3Server server = S3Server.minio(data).orElseThrow()) {
      List<String> options =
          List.of("-Xmx256m", "-XX:TieredStopAtLevel=4", "-Djava.io.tmpdir=/dev/null/tmp");
      assertThat(Child.run(Child.java(HugeFileTest.class, options, server.uri("huge"))))
          .isEqualToIgnoringNewLines(SIZE + " bytes match");
    }
  }

  public static void main(String[] args) throws IOException {
    ByteBuffer piece = ByteBuffer.allocate(1 << 20);
    new Random(1).nextBytes(piece.array());
    try (StorageManager storage = StorageManager.open(args[0])) {
      try (StoreScope scope = storage.storePath("huge")) {
        try (WritableByteChannel out = scope.newChannel("file")) {
          for (long at = 0; at < SIZE; at += piece.capacity()) {
            out.write(piece.clear().putLong(0, at));
          }
        }
        scope.commit();
      }
      long at = 0;
      try (InputStream in =
          Channels.newInputStream(storage.checkpoint("huge").newChannel("file"))) {
        byte[] read = new byte[piece.capacity()];
        while (in.readNBytes(read, 0, read.length) == read.length
            && Arrays.equals(read, piece.putLong(0, at).array())) {
          at += read.length;
        }
      }
      System.out.println(at + " bytes match");
    }
  }

  @Test
  void aFileAboveOneCopysSizeIsReusedInParts(@TempDir Path data) throws IOException {
    byte[] content = new byte[130 << 20];
    new Random(1).nextBytes(content);
    try (S3Server server = S3Server.minio(data).orElseThrow();
        Wire wire = new Wire(server.endpoint(), Duration.ZERO);
        StorageManager storage = StorageManager.open(server.uri("parts", wire.endpoint()))) {
      try (StoreScope scope = storage.storePath("a")) {
        scope.write("file", content).commit();
      }
      storage.copy(storage.checkpoint("a"), "b");
      storage.copy(storage.checkpoint("b"), "c");
      assertThat(wire.requests())
          .filteredOn(head -> head.contains("x-amz-copy-source-range"))
          .hasSize(4);
      assertThat(wire.requests())
          .noneMatch(head -> head.startsWith("get") && head.contains("/b/files/file"));
      storage.checkpoint("c").verify();
    }
  }
}
