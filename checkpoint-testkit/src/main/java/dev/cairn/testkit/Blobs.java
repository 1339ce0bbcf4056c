package dev.cairn.testkit;

import dev.cairn.spi.Backend;
import dev.cairn.spi.BlobInfo;
import dev.cairn.spi.BlobWriter;
import dev.cairn.spi.Transfers;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.channels.Channels;
import java.util.List;

/** Reads and changes what is stored behind Cairn's back, as bit rot or another tool would. */
public final class Blobs {
  private Blobs() {}

  /** Returns a whole blob. */
  public static byte[] read(Backend backend, String key) throws IOException {
    try (InputStream in = Channels.newInputStream(backend.read(key, 0, Integer.MAX_VALUE))) {
      return in.readAllBytes();
    }
  }

  /** Creates or replaces a blob. */
  public static void put(Backend backend, String key, byte[] content) throws IOException {
    backend.delete(List.of(key));
    try (BlobWriter writer = backend.write(key, content.length)) {
      writer.write(ByteBuffer.wrap(content));
      writer.finish(Transfers.crc32c(ByteBuffer.wrap(content)));
    }
  }

  /** Flips one bit in the middle of a blob. */
  public static void flipBit(Backend backend, String key) throws IOException {
    byte[] content = read(backend, key);
    content[content.length / 2] ^= 1;
    put(backend, key, content);
  }

  /** Returns the sorted keys below a prefix. */
  public static List<String> keys(Backend backend, String prefix) throws IOException {
    return backend.walk(prefix).stream().map(BlobInfo::key).sorted().toList();
  }
}
