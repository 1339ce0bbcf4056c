package dev.cairn.internal.format;

import java.nio.ByteBuffer;
import java.util.stream.IntStream;
import java.util.zip.CRC32C;

/** Checksums a file, block by block, as its bytes pass. */
public final class BlockChecksums {
  private final IntStream.Builder blocks = IntStream.builder();
  private final CRC32C current = new CRC32C();
  private final int blockSize;
  private long size;

  public BlockChecksums(int blockSize) {
    if (blockSize < Limits.MIN_BLOCK_BYTES || blockSize > Limits.MAX_BLOCK_BYTES) {
      throw new IllegalArgumentException(
          "A block must have from 4 KiB to 16 MiB, but would have " + blockSize + " bytes");
    }
    this.blockSize = blockSize;
  }

  /** Takes in the remaining bytes, and leaves the buffer's position alone. */
  public void update(ByteBuffer bytes) {
    for (int at = bytes.position(); at < bytes.limit(); ) {
      int inBlock = (int) (size % blockSize);
      if (inBlock == 0 && size > 0) {
        blocks.add((int) current.getValue());
        current.reset();
      }
      int length = Math.min(bytes.limit() - at, blockSize - inBlock);
      current.update(bytes.slice(at, length));
      at += length;
      size += length;
    }
  }

  public long size() {
    return size;
  }

  public StoredFile finish(String name) {
    int[] all = blocks.add((int) current.getValue()).build().toArray();
    return new StoredFile(name, size, blockSize, all);
  }
}
