package dev.cairn.internal.read;

import dev.cairn.CheckpointNotFoundException;
import dev.cairn.CorruptCheckpointException;
import dev.cairn.internal.format.Layout;
import dev.cairn.internal.format.Manifest;
import dev.cairn.internal.format.StoredFile;
import dev.cairn.internal.io.PooledBuffer;
import dev.cairn.internal.io.Progress;
import dev.cairn.internal.store.Catalog;
import dev.cairn.internal.store.OpenStore;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.ReadableByteChannel;
import java.nio.file.FileSystemLoopException;
import java.nio.file.NoSuchFileException;
import java.util.ArrayList;
import java.util.BitSet;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.SortedMap;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.zip.CRC32C;
import org.jspecify.annotations.Nullable;

/** Reads runs of blocks from one checkpoint, checks them, and remembers which have passed. */
final class BlockReader {
  /** Where the bytes of a run of blocks go. One thread uses it, with rising positions. */
  interface Sink {
    /**
     * Returns room for at least one of the bytes from this position on, and at most {@code most}.
     */
    ByteBuffer room(long position, int most, PooledBuffer pooled);

    /** Takes the bytes just read into that room. They are not verified until their block ends. */
    default void filled(long position, ByteBuffer bytes) throws IOException {}
  }

  /** Blocks {@code first} up to {@code end} of a file, which are read with one request. */
  record Span(StoredFile file, int first, int end) {}

  static final Sink DISCARD = (position, most, pooled) -> pooled.take(most);

  private static final int LEAST_BLOCKS_PER_SPAN = 4;
  private static final int MOST_BLOCKS_PER_SPAN = 16;

  private final OpenStore store;
  private final Manifest manifest;
  private final String id;
  private final Map<String, BitSet> verified = new HashMap<>();

  private volatile boolean failed;

  BlockReader(OpenStore store, Manifest manifest) {
    this.store = store;
    this.manifest = manifest;
    this.id = manifest.id();
  }

  /** Each request costs a round trip, so spans are as long as still leaves one for every worker. */
  List<Span> spans(StoredFile file, int first, int end) {
    int share = (end - first) / store.workers().width();
    int unit = file.blocksPerRequest();
    int length =
        Math.max(LEAST_BLOCKS_PER_SPAN * unit, Math.min(share, MOST_BLOCKS_PER_SPAN * unit));
    List<Span> spans = new ArrayList<>();
    for (int block = first; block < end; block += length) {
      spans.add(new Span(file, block, Math.min(end, block + length)));
    }
    return spans;
  }

  List<Span> spans(Collection<StoredFile> files) {
    return files.stream().flatMap(file -> spans(file, 0, file.blockCount()).stream()).toList();
  }

  /** Returns the parts of these files that no read has verified so far. */
  List<Span> unverified(Collection<StoredFile> files) {
    return files.stream().flatMap(file -> spansBut(file, verified(file)).stream()).toList();
  }

  List<Span> spansBut(StoredFile file, BitSet done) {
    List<Span> spans = new ArrayList<>();
    for (int first = done.nextClearBit(0); first < file.blockCount(); ) {
      int end = done.nextSetBit(first) < 0 ? file.blockCount() : done.nextSetBit(first);
      spans.addAll(spans(file, first, end));
      first = done.nextClearBit(end);
    }
    return spans;
  }

  synchronized BitSet verified(StoredFile file) {
    return (BitSet) verified.getOrDefault(file.name(), new BitSet()).clone();
  }

  /**
   * Reads a span into a sink.
   *
   * @throws CorruptCheckpointException if the bytes are not those that were committed
   * @throws CheckpointNotFoundException if that is because the checkpoint has been deleted
   */
  void read(Span span, Sink sink, Progress progress) throws IOException {
    String damage = check(span, sink, progress);
    if (damage != null) {
      throw damaged(damage);
    }
  }

  /** Returns what is wrong with the span's file, if anything. */
  private @Nullable String check(Span span, Sink sink, Progress progress) throws IOException {
    String damage;
    try {
      damage = transfer(span, sink, progress);
    } catch (NoSuchFileException e) {
      damage = "it is missing";
    } catch (FileSystemLoopException e) {
      damage = "it is a symbolic link, or lies behind one";
    } catch (IOException e) {
      // On NFS, a file that another machine has removed gives a plain error rather than absence.
      try {
        if (store.backend().localPath(Layout.directory(id)).isPresent()) {
          requireStillThere();
        }
      } catch (CheckpointNotFoundException deleted) {
        failed = true;
        throw deleted;
      } catch (IOException alsoFailed) {
        throw e;
      }
      throw e;
    }
    if (damage != null) {
      return span.file().name() + " in " + store.describe(id) + " is damaged: " + damage;
    }
    synchronized (this) {
      verified
          .computeIfAbsent(span.file().name(), name -> new BitSet())
          .set(span.first(), span.end());
    }
    return null;
  }

  private CorruptCheckpointException damaged(String message) throws IOException {
    failed = true;
    requireStillThere();
    return new CorruptCheckpointException(message);
  }

  private void requireStillThere() throws IOException {
    Catalog catalog = new Catalog(store);
    if (!catalog.manifest(id).nonce().equals(manifest.nonce())) {
      throw new CheckpointNotFoundException(store.describe(id) + " was replaced while being read");
    } else if (catalog.isLate(manifest)) {
      throw catalog.notFound(id);
    }
  }

  /** Returns whether a read of this very checkpoint has met damage or absence. */
  boolean hasFailed() {
    return failed;
  }

  /** Returns what is wrong with the span, if anything. */
  private @Nullable String transfer(Span span, Sink sink, Progress progress) throws IOException {
    StoredFile file = span.file();
    long position = file.start(span.first());
    // Asking for one byte beyond the end shows a file that has grown.
    boolean toEnd = span.end() == file.blockCount();
    long length = file.start(span.end()) - position + (toEnd ? 1 : 0);
    try (ReadableByteChannel in =
            store.backend().read(Layout.file(id, file.name()), position, length);
        PooledBuffer pooled = new PooledBuffer()) {
      for (int block = span.first(); block < span.end(); block++) {
        CRC32C crc = new CRC32C();
        for (long end = file.start(block + 1); position < end; ) {
          ByteBuffer room =
              sink.room(position, (int) Math.min(end - position, PooledBuffer.SIZE), pooled);
          if (!fill(in, room)) {
            return "it is shorter than its " + file.size() + " bytes";
          }
          int count = room.flip().remaining();
          crc.update(room);
          sink.filled(position, room.flip());
          position += count;
        }
        if ((int) crc.getValue() != file.checksum(block)) {
          return String.format(
              Locale.ROOT,
              "block %d has CRC32C %08x, expected %08x",
              block,
              crc.getValue(),
              file.checksum(block));
        }
        progress.add(position - file.start(block));
      }
      return toEnd && fill(in, pooled.take(1))
          ? "it is longer than its " + file.size() + " bytes"
          : null;
    }
  }

  private static boolean fill(ReadableByteChannel in, ByteBuffer room) throws IOException {
    while (room.hasRemaining()) {
      if (in.read(room) < 0) {
        return false;
      }
    }
    return true;
  }

  /** Reads spans only to check them, and reports every damaged file rather than the first. */
  void verify(List<Span> spans) throws IOException {
    Progress progress = progressOf(spans);
    SortedMap<String, String> damage = new ConcurrentSkipListMap<>();
    store
        .workers()
        .forEachFile(
            spans,
            span -> span.file().size(),
            span -> {
              String found =
                  damage.containsKey(span.file().name()) ? null : check(span, DISCARD, progress);
              if (found != null) {
                damage.put(span.file().name(), found);
              }
            });
    if (!damage.isEmpty()) {
      throw damaged(String.join("\n", damage.values()));
    }
  }

  Progress progressOf(List<Span> spans) {
    long total =
        spans.stream().mapToLong(s -> s.file().start(s.end()) - s.file().start(s.first())).sum();
    return store.progress(id, total);
  }
}
