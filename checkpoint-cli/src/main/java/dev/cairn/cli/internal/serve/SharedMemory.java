package dev.cairn.cli.internal.serve;

import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.WRITE;

import dev.cairn.internal.task.Workers;
import dev.cairn.tensors.internal.handover.SnapshotWriter;
import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Memory that the script has made, and that outlives it. Its first eight bytes have the number of
 * the snapshot that it holds. The script's device writes them last.
 */
final class SharedMemory implements SnapshotWriter.Memory {
  static final int HEADER_BYTES = Long.BYTES;

  /** A buffer holds under 2 GiB. They overlap, so that any slice of up to this size lies in one. */
  private static final long STRIDE = 1L << 30;

  private static final Duration LONGEST_COPY = Duration.ofMinutes(10);
  private static final VarHandle NUMBER =
      MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.LITTLE_ENDIAN);

  private final long size;
  private final List<ByteBuffer> mappings = new ArrayList<>();

  private SharedMemory(Path path, long size) throws IOException {
    this.size = size;
    try (FileChannel file = FileChannel.open(path, READ, WRITE)) {
      for (long at = 0; at < size; at += STRIDE) {
        mappings.add(
            file.map(FileChannel.MapMode.READ_WRITE, at, Math.min(Integer.MAX_VALUE, size - at)));
      }
    }
  }

  /** Returns the memory that an answer names. That is the earlier one, unless it has grown. */
  static SharedMemory of(Request answer, @Nullable SharedMemory earlier) throws IOException {
    long size = answer.number("size");
    return earlier != null && earlier.size == size
        ? earlier
        : new SharedMemory(Path.of(answer.text("memory")), size);
  }

  @Override
  public ByteBuffer slice(long offset, int length) {
    return mappings.get((int) (offset / STRIDE)).slice((int) (offset % STRIDE), length);
  }

  /** Waits until a snapshot is whole. */
  void await(long snapshot, Script script) throws IOException {
    for (long millis = 0; millis < LONGEST_COPY.toMillis(); millis++) {
      boolean last = script.hasEnded();
      if ((long) NUMBER.getAcquire(mappings.get(0), 0) == snapshot) {
        return;
      } else if (last) {
        break;
      }
      Workers.pause(1);
    }
    throw new IllegalStateException("The script's copy of its tensors did not finish");
  }
}
