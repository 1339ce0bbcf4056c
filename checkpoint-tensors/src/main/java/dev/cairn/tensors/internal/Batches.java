package dev.cairn.tensors.internal;

import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.TensorPart;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.function.ToIntFunction;

/**
 * Cuts tensors into batches of a bounded size, in the order of their bytes, so that any amount can
 * be streamed through one buffer and small tensors still share their reads.
 */
public final class Batches {
  /** A region of a tensor, in the type that it is wanted in. */
  public record Chunk(TensorInfo tensor, Region region) {
    public int bytes() {
      return (int) (region.elements() * tensor.elementBits() / Byte.SIZE);
    }
  }

  /** Each chunk of a batch costs a few objects while it is read. */
  private static final int MOST_CHUNKS = 4096;

  private Batches() {}

  /**
   * Returns the batches. Elements that are not whole bytes come as bytes.
   *
   * @param elementBytes how much of the limit an element of a tensor takes
   */
  public static List<List<Chunk>> of(
      List<TensorInfo> tensors, int maxBytes, ToIntFunction<TensorInfo> elementBytes) {
    List<List<Chunk>> batches = new ArrayList<>();
    long room = 0;
    for (TensorInfo given : tensors) {
      TensorInfo tensor = addressable(given);
      int each = elementBytes.applyAsInt(tensor);
      for (Region region : tensor.whole().chunks(maxBytes / each)) {
        if (region.elements() * each > room
            || (!batches.isEmpty() && batches.get(batches.size() - 1).size() == MOST_CHUNKS)) {
          batches.add(new ArrayList<>());
          room = maxBytes;
        }
        batches.get(batches.size() - 1).add(new Chunk(tensor, region));
        room -= region.elements() * each;
      }
    }
    return batches;
  }

  public static int ownBytes(TensorInfo tensor) {
    return tensor.elementBits() / Byte.SIZE;
  }

  public static TensorInfo addressable(TensorInfo tensor) {
    return tensor.elementBits() % Byte.SIZE == 0
        ? tensor
        : TensorInfo.of(tensor.name(), "U8", tensor.bytes());
  }

  public static int bytesOf(List<Chunk> batch) {
    return batch.stream().mapToInt(Chunk::bytes).sum();
  }

  /** Fills a buffer with a batch, and returns each chunk's place in it. */
  public static List<TensorPart> read(Family family, List<Chunk> batch, ByteBuffer buffer)
      throws IOException {
    BatchRead read = new BatchRead(family.files);
    List<TensorPart> parts = new ArrayList<>();
    buffer.clear().limit(bytesOf(batch));
    int at = 0;
    for (Chunk chunk : batch) {
      TensorPart part =
          new TensorPart(chunk.tensor(), chunk.region(), buffer.slice(at, chunk.bytes()));
      read.add(family.find(chunk.tensor().name()).orElseThrow().addressable(), part);
      parts.add(part);
      at += chunk.bytes();
    }
    read.run();
    return parts;
  }
}
