package dev.cairn.internal.read;

import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.task.Workers;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ClosedChannelException;
import java.nio.channels.ReadableByteChannel;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.jspecify.annotations.Nullable;

/** Streams a range of a stored file. It hands out no byte before that byte's block has passed. */
final class VerifiedChannel implements ReadableByteChannel {
  private static final int MAX_READ_AHEAD = 3;

  private final Workers workers;
  private final BlockReader reader;
  private final StoredFile file;
  private final long start;
  private final long end;
  private final int endBlock;
  private final Deque<FutureTask<ByteBuffer>> ahead = new ArrayDeque<>();
  private final Deque<ByteBuffer> spare = new ArrayDeque<>();
  private @Nullable ByteBuffer current;
  private @Nullable IOException failure;
  private int nextBlock;
  private int blocksTaken;
  private boolean open = true;

  VerifiedChannel(Workers workers, BlockReader reader, StoredFile file, long start, long end) {
    this.workers = workers;
    this.reader = reader;
    this.file = file;
    this.start = start;
    this.end = end;
    nextBlock = file.blockAt(start);
    endBlock = start < end || file.size() == 0 ? file.blockAt(Math.max(0, end - 1)) + 1 : nextBlock;
  }

  @Override
  public synchronized int read(ByteBuffer target) throws IOException {
    if (!open) {
      throw new ClosedChannelException();
    } else if (failure != null) {
      throw failure;
    }
    while (current == null || !current.hasRemaining()) {
      if (ahead.isEmpty() && nextBlock == endBlock) {
        return -1;
      }
      current = nextBuffer();
    }
    int count = Math.min(current.remaining(), target.remaining());
    target.put(current.slice(current.position(), count));
    current.position(current.position() + count);
    return count;
  }

  private ByteBuffer nextBuffer() throws IOException {
    if (current != null) {
      spare.add(current);
      current = null;
    }
    // Reading ahead starts slowly, so that a look at a header fetches one block only.
    int depth = Math.min(blocksTaken++, MAX_READ_AHEAD);
    int step = depth == 0 ? 1 : file.blocksPerRequest();
    while (nextBlock < endBlock && ahead.size() <= depth) {
      BlockReader.Span span =
          new BlockReader.Span(file, nextBlock, Math.min(endBlock, nextBlock + step));
      nextBlock = span.end();
      ByteBuffer buffer =
          spare.isEmpty()
              ? ByteBuffer.allocate(
                  (int) Math.min((long) file.blockSize() * file.blocksPerRequest(), end - start))
              : spare.remove();
      ahead.add(workers.start(() -> fetch(span, buffer)));
    }
    try {
      return workers.join(ahead.remove());
    } catch (IOException e) {
      failure = e;
      throw e;
    }
  }

  private ByteBuffer fetch(BlockReader.Span span, ByteBuffer buffer) throws IOException {
    long from = Math.max(start, file.start(span.first()));
    buffer.clear().limit((int) (Math.min(end, file.start(span.end())) - from));
    reader.read(span, new Scatter(from, List.of(buffer)), Progress.NONE);
    return buffer;
  }

  @Override
  public synchronized boolean isOpen() {
    return open;
  }

  @Override
  public synchronized void close() {
    open = false;
    ahead.forEach(task -> task.cancel(false));
    ahead.clear();
    spare.clear();
    current = null;
  }
}
