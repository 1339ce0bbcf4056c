package dev.cairn.tensors.internal;

import dev.cairn.internal.shared.PageAligned;
import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.stream.IntStream;

/**
 * Reads many parts at once, so that a block which several of them need is fetched only once, and a
 * block that none needs not at all.
 *
 * <p>A long stretch of a file that is wanted as it is goes straight into the caller's buffers. All
 * else is picked out of a window of neighbouring blocks.
 */
public final class BatchRead {
  private static final int WINDOW_BYTES = 4 << 20;
  private static final int LEAST_DIRECT_BYTES = 1 << 20;

  // Direct memory is freed only by the collector, so windows are kept rather than dropped.
  private static final BlockingQueue<ByteBuffer> IDLE = new ArrayBlockingQueue<>(Parallel.WIDTH);

  /** The elements of a gather that start in one block. */
  private record Segment(Gather gather, long first, long end) {}

  private final TensorFiles files;
  private final Map<String, List<Gather>> byFile = new TreeMap<>();
  private final List<StoredTensor.Overlap> overlaps = new ArrayList<>();

  public BatchRead(TensorFiles files) {
    this.files = files;
  }

  /** Adds a part of a tensor whose elements are whole bytes. */
  public void add(StoredTensor stored, TensorPart into) {
    for (StoredTensor.Piece piece : stored.pieces()) {
      Regions.intersection(piece.region(), into.region())
          .ifPresent(wanted -> add(piece.slice(), wanted, into));
    }
    for (StoredTensor.Overlap overlap : stored.overlaps()) {
      Regions.intersection(overlap.piece().region(), into.region())
          .ifPresent(
              wanted ->
                  overlaps.add(
                      new StoredTensor.Overlap(
                          new StoredTensor.Piece(overlap.piece().slice(), wanted),
                          overlap.other())));
    }
  }

  private void add(Slice slice, Region region, TensorPart into) {
    byFile
        .computeIfAbsent(slice.file(), file -> new ArrayList<>())
        .add(new Gather(slice, region, into));
  }

  public void run() throws IOException {
    for (StoredTensor.Overlap overlap : overlaps) {
      compare(overlap);
    }
    List<Parallel.Task> fetches = new ArrayList<>();
    for (Map.Entry<String, List<Gather>> file : byFile.entrySet()) {
      plan(
          file.getKey(),
          Math.min(WINDOW_BYTES, files.blockSize(file.getKey())),
          file.getValue(),
          fetches);
    }
    Parallel.forEach(fetches, Parallel.Task::run);
  }

  private void compare(StoredTensor.Overlap overlap) throws IOException {
    Slice one = overlap.piece().slice();
    Region shared = overlap.piece().region();
    TensorInfo tensor =
        TensorInfo.of(
            one.name(),
            one.dtype(),
            IntStream.range(0, shared.shape().size())
                .mapToLong(axis -> Regions.end(shared, axis))
                .toArray());
    for (Region chunk : shared.chunks(2L * WINDOW_BYTES * Byte.SIZE / tensor.elementBits())) {
      TensorPart first = TensorPart.allocate(tensor, chunk);
      TensorPart second = TensorPart.allocate(tensor, chunk);
      BatchRead both = new BatchRead(files);
      both.add(one, chunk, first);
      both.add(overlap.other(), chunk, second);
      both.run();
      if (!first.buffer().equals(second.buffer())) {
        throw new MalformedTensorsException(
            "In %s, %s and %s have different values for %s%s"
                .formatted(files, one.file(), overlap.other().file(), one.name(), shared));
      }
    }
  }

  private void plan(String file, int blockSize, List<Gather> gathers, List<Parallel.Task> fetches) {
    gathers.sort(Comparator.comparingLong(gather -> gather.start));
    Map<Long, List<Segment>> byBlock = new TreeMap<>();
    for (int first = 0, end; first < gathers.size(); first = end) {
      end = first + 1;
      while (end < gathers.size() && adjoin(gathers.get(end - 1), gathers.get(end))) {
        end++;
      }
      List<Gather> stretch = gathers.subList(first, end);
      long start = stretch.get(0).start;
      if (stretch.get(0).isDirect()
          && gathers.get(end - 1).end - start >= Math.max(LEAST_DIRECT_BYTES, 2 * blockSize)) {
        fetches.add(() -> files.read(file, start, stretch.stream().map(Gather::landing).toList()));
      } else {
        stretch.forEach(gather -> divide(gather, blockSize, byBlock));
      }
    }
    List<List<Segment>> windows = new ArrayList<>();
    for (Map.Entry<Long, List<Segment>> block : byBlock.entrySet()) {
      if (!byBlock.containsKey(block.getKey() - 1)
          || block.getKey() % (WINDOW_BYTES / blockSize) == 0) {
        windows.add(new ArrayList<>());
      }
      windows.get(windows.size() - 1).addAll(block.getValue());
    }
    windows.forEach(segments -> fetches.add(() -> pick(file, segments)));
  }

  private static boolean adjoin(Gather one, Gather next) {
    return one.isDirect() && next.isDirect() && one.end == next.start;
  }

  private static void divide(Gather gather, int blockSize, Map<Long, List<Segment>> byBlock) {
    for (long first = 0, end; first < gather.elements; first = end) {
      long block = gather.positionOf(first) / blockSize;
      end = gather.firstFrom((block + 1) * blockSize, first);
      byBlock.computeIfAbsent(block, key -> new ArrayList<>()).add(new Segment(gather, first, end));
    }
  }

  private void pick(String file, List<Segment> segments) throws IOException {
    long start = Long.MAX_VALUE;
    long end = 0;
    for (Segment segment : segments) {
      start = Math.min(start, segment.gather().positionOf(segment.first()));
      end =
          Math.max(
              end, segment.gather().positionOf(segment.end() - 1) + segment.gather().storedBytes);
    }
    // In a file that is not aligned, the last element reaches into the next block.
    ByteBuffer window =
        Objects.requireNonNullElseGet(
            IDLE.poll(), () -> PageAligned.allocate(WINDOW_BYTES + Long.BYTES));
    try {
      window.clear().limit((int) (end - start)).order(ByteOrder.LITTLE_ENDIAN);
      files.read(file, start, List.of(window));
      for (Segment segment : segments) {
        segment.gather().copy(segment.first(), segment.end(), window, start);
      }
    } finally {
      IDLE.offer(window);
    }
  }
}
