package dev.cairn.internal.format;

import java.nio.file.attribute.PosixFilePermission;
import java.util.Arrays;
import java.util.Optional;
import java.util.Set;

/** One file of a checkpoint, with a CRC32C for each block, so that any range can be verified. */
public final class StoredFile {
  /** Small enough to buffer a few while streaming, large enough for 10 TB to fit a manifest. */
  public static final int BLOCK_SIZE = 4 << 20;

  private static final int POLYNOMIAL = 0x82F63B78;
  private static final int ONE = 1 << 31;

  private final String name;
  private final long size;
  private final int blockSize;
  private final int[] blocks;
  private final Optional<Set<PosixFilePermission>> mode;

  public StoredFile(String name, long size, int blockSize, int[] blocks) {
    this(name, size, blockSize, blocks, Optional.empty());
  }

  private StoredFile(
      String name,
      long size,
      int blockSize,
      int[] blocks,
      Optional<Set<PosixFilePermission>> mode) {
    if (blockSize < Limits.MIN_BLOCK_BYTES
        || blockSize > Limits.MAX_BLOCK_BYTES
        || blocks.length != blockCount(size, blockSize)) {
      throw new IllegalArgumentException(
          "The size, block size and block count of " + Names.quote(name) + " do not fit");
    }
    this.name = name;
    this.size = size;
    this.blockSize = blockSize;
    this.blocks = blocks;
    this.mode = mode;
  }

  public StoredFile withMode(Optional<Set<PosixFilePermission>> newMode) {
    return new StoredFile(name, size, blockSize, blocks, newMode);
  }

  /** Returns the most that a copy of the file may allow. With none, it follows the umask alone. */
  public Optional<Set<PosixFilePermission>> mode() {
    return mode;
  }

  /** An empty file has one block, of no bytes, so that reading it still proves that it exists. */
  public static long blockCount(long size, int blockSize) {
    return size == 0 ? 1 : (size - 1) / blockSize + 1;
  }

  public String name() {
    return name;
  }

  public long size() {
    return size;
  }

  public int blockSize() {
    return blockSize;
  }

  /** Returns how many blocks make up one of the usual size, which is the least worth a request. */
  public int blocksPerRequest() {
    return Math.max(1, BLOCK_SIZE / blockSize);
  }

  public int blockCount() {
    return blocks.length;
  }

  public int blockAt(long position) {
    return (int) (position / blockSize);
  }

  /** Returns where a block starts; for the block after the last, the file's size. */
  public long start(int block) {
    return Math.min(size, (long) block * blockSize);
  }

  public int checksum(int block) {
    return blocks[block];
  }

  /**
   * Returns the whole file's CRC32C. A CRC is linear, so the blocks' give it with no second pass.
   */
  public int checksum() {
    int crc = blocks[0];
    int fullBlock = blocks.length > 2 ? shiftFor(blockSize) : 0;
    for (int block = 1; block < blocks.length; block++) {
      int shift = block < blocks.length - 1 ? fullBlock : shiftFor(size - start(block));
      crc = multiply(crc, shift) ^ blocks[block];
    }
    return crc;
  }

  public boolean sameContent(StoredFile other) {
    return size == other.size
        && (blockSize == other.blockSize
            ? Arrays.equals(blocks, other.blocks)
            : checksum() == other.checksum());
  }

  /** Returns x to the power of 8 * bytes, modulo the polynomial. */
  private static int shiftFor(long bytes) {
    int result = ONE;
    int square = ONE >>> 8;
    for (long rest = bytes; rest != 0; rest >>>= 1) {
      if ((rest & 1) != 0) {
        result = multiply(result, square);
      }
      square = multiply(square, square);
    }
    return result;
  }

  /** Multiplies two polynomials in the CRC's bit order, where the top bit is the constant term. */
  private static int multiply(int a, int b) {
    int product = 0;
    int term = b;
    for (int bit = ONE; bit != 0; bit >>>= 1) {
      if ((a & bit) != 0) {
        product ^= term;
      }
      term = (term >>> 1) ^ ((term & 1) == 0 ? 0 : POLYNOMIAL);
    }
    return product;
  }
}
