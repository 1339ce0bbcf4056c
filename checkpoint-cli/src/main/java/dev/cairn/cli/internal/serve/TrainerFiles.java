package dev.cairn.cli.internal.serve;

import dev.cairn.Draft;
import dev.cairn.Run;
import dev.cairn.internal.shared.ChecksItsWeights;
import dev.cairn.internal.shared.PageAligned;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.channels.WritableByteChannel;
import java.nio.file.Path;
import java.util.LinkedHashMap;
import java.util.Map;
import java.util.zip.CRC32;
import org.jspecify.annotations.Nullable;

/**
 * One rank's files of a trainer's checkpoint. Those that are {@code held} lie in shared memory.
 * Those that are {@code written} are kept open, so that the trainer may delete them.
 */
final class TrainerFiles implements Run.Writer, ChecksItsWeights, Closeable {
  /** A piece is still in the processor's cache when it is checksummed and written. */
  private static final int PIECE_BYTES = 256 << 10;

  private final Request request;
  private final @Nullable SharedMemory memory;
  private final Map<String, FileChannel> written = new LinkedHashMap<>();

  TrainerFiles(Request request, @Nullable SharedMemory memory) {
    this.request = request;
    this.memory = memory;
  }

  void open() throws IOException {
    for (Map.Entry<String, String> file : request.texts("written").entrySet()) {
      written.put(file.getKey(), FileChannel.open(Path.of(file.getValue())));
    }
  }

  @Override
  public void write(Draft draft) throws IOException {
    request.describe(draft).framework(request.text("framework"));
    if (memory != null) {
      for (Request file : request.list("held")) {
        file.list("records").forEach(record -> fillInChecksum(memory, record));
        write(draft, memory, file);
      }
    }
    ByteBuffer piece = PageAligned.allocate(PIECE_BYTES);
    for (Map.Entry<String, FileChannel> file : written.entrySet()) {
      copy(draft, file.getKey(), file.getValue(), piece);
    }
  }

  /** A file of {@code torch.save} is a zip archive, which has each record's CRC-32 twice. */
  private static void fillInChecksum(SharedMemory memory, Request record) {
    CRC32 sum = new CRC32();
    long end = record.number("end");
    for (long at = record.number("start"); at < end; at += PIECE_BYTES) {
      sum.update(piece(memory, at, end));
    }
    for (long at : record.numbers("sum_at")) {
      memory.slice(at, Integer.BYTES).order(ByteOrder.LITTLE_ENDIAN).putInt((int) sum.getValue());
    }
  }

  private static void write(Draft draft, SharedMemory memory, Request file) throws IOException {
    long start = file.number("start");
    long end = file.number("end");
    try (WritableByteChannel out = draft.newChannel(file.text("name"), end - start)) {
      for (long at = start; at < end; at += PIECE_BYTES) {
        out.write(piece(memory, at, end));
      }
    }
  }

  private static ByteBuffer piece(SharedMemory memory, long at, long end) {
    return memory.slice(at, (int) Math.min(PIECE_BYTES, end - at));
  }

  private static void copy(Draft draft, String name, FileChannel file, ByteBuffer piece)
      throws IOException {
    long size = file.size();
    try (WritableByteChannel out = draft.newChannel(name, size)) {
      for (long at = 0; at < size; at += piece.limit()) {
        if (file.read(piece.clear(), at) < 0) {
          throw new EOFException(name + " was cut short while it was being stored");
        }
        out.write(piece.flip());
      }
    }
  }

  @Override
  public void close() throws IOException {
    for (FileChannel file : written.values()) {
      file.close();
    }
  }
}
