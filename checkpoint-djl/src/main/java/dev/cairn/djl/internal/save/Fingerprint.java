package dev.cairn.djl.internal.save;

import ai.djl.ndarray.NDArray;
import ai.djl.ndarray.NDManager;
import dev.cairn.djl.internal.engine.ByteSink;
import dev.cairn.djl.internal.engine.TensorMemory;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.security.SecureRandom;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import org.jspecify.annotations.Nullable;

/**
 * Proves that tensors have not changed, at the speed of memory.
 *
 * <p>Each 8 KiB goes through NH, the universal hash of UMAC, with 64-bit words and a key that is
 * random for each process. Whatever two different blocks are, their 128-bit results are equal for
 * at most one key in 2^63. A CRC has no such bound: some changes always escape it. SHA-256 then
 * joins the results. Alone it would take five times as long.
 */
final class Fingerprint {
  private static final int BLOCK_WORDS = 1024;
  private static final int CHUNK_BYTES = 4 << 20;
  private static final long[] KEY = new SecureRandom().longs(BLOCK_WORDS).toArray();

  private Fingerprint() {}

  /**
   * Returns the fingerprint of tensors of known shapes, using every core.
   *
   * @param copy gets the very bytes that it is of, or is null
   */
  static String of(List<NDArray> arrays, NDManager parent, @Nullable ByteSink copy)
      throws IOException {
    MessageDigest whole = sha256();
    try (NDManager scope = parent.newSubManager()) {
      List<ByteBuffer> inMemory = new ArrayList<>();
      for (NDArray array : arrays) {
        if (copy == null && TensorMemory.isOnCpu(array)) {
          inMemory.addAll(TensorMemory.view(array, scope));
        } else {
          update(whole, inMemory);
          inMemory.clear();
          TensorMemory.copyTo(
              array,
              scope,
              copy == null
                  ? bytes -> update(whole, List.of(bytes))
                  : bytes -> pass(bytes, whole, copy));
        }
      }
      update(whole, inMemory);
    }
    return HexFormat.of().formatHex(whole.digest());
  }

  private static void update(MessageDigest whole, List<ByteBuffer> pieces) {
    pieces.stream().flatMap(piece -> chunks(piece).stream()).toList().parallelStream()
        .map(Fingerprint::hash)
        .toList()
        .forEach(whole::update);
  }

  /** Training may be changing the bytes, so they are read only once. */
  private static void pass(ByteBuffer piece, MessageDigest whole, ByteSink copy)
      throws IOException {
    ByteBuffer own = ByteBuffer.allocate(Math.min(CHUNK_BYTES, piece.limit()));
    for (ByteBuffer chunk : chunks(piece)) {
      own.clear().put(chunk).flip();
      whole.update(hash(own));
      copy.accept(own);
    }
  }

  private static List<ByteBuffer> chunks(ByteBuffer piece) {
    List<ByteBuffer> chunks = new ArrayList<>();
    for (int at = 0; at < piece.limit(); at += CHUNK_BYTES) {
      chunks.add(piece.slice(at, Math.min(CHUNK_BYTES, piece.limit() - at)));
    }
    return chunks;
  }

  private static byte[] hash(ByteBuffer chunk) {
    LongBuffer words = chunk.duplicate().order(ByteOrder.nativeOrder()).asLongBuffer();
    int blocks = words.limit() / BLOCK_WORDS;
    long[] block = new long[blocks == 0 ? 0 : BLOCK_WORDS];
    ByteBuffer results = ByteBuffer.allocate(2 * Long.BYTES * blocks);
    for (int i = 0; i < blocks; i++) {
      words.get(block);
      nh(block, results);
    }
    MessageDigest digest = sha256();
    digest.update(results.flip());
    digest.update(chunk.duplicate().position(blocks * BLOCK_WORDS * Long.BYTES));
    return digest.digest();
  }

  /** Sums the signed products of pairs of keyed words, modulo 2^128. */
  private static void nh(long[] block, ByteBuffer results) {
    long low = 0;
    long high = 0;
    for (int i = 0; i < BLOCK_WORDS; i += 2) {
      long one = block[i] + KEY[i];
      long other = block[i + 1] + KEY[i + 1];
      long product = one * other;
      long sum = low + product;
      long carry = ((low & product) | ((low | product) & ~sum)) >>> 63;
      high += Math.multiplyHigh(one, other) + carry;
      low = sum;
    }
    results.putLong(low).putLong(high);
  }

  private static MessageDigest sha256() {
    try {
      return MessageDigest.getInstance("SHA-256");
    } catch (NoSuchAlgorithmException e) {
      throw new AssertionError("Every JVM has SHA-256", e);
    }
  }
}
