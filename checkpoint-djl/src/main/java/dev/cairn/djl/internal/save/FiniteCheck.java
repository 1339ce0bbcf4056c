package dev.cairn.djl.internal.save;

import dev.cairn.djl.internal.engine.ByteSink;
import dev.cairn.djl.internal.engine.LiveShard;
import dev.cairn.tensors.TensorInfo;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.util.Map;

/**
 * Looks for weights that are not finite, in one file's bytes on their way to the store. Each piece
 * is looked at while it is in the processor's cache for its checksum anyway.
 */
final class FiniteCheck implements ByteSink {
  private static final int PIECE_BYTES = 256 << 10;

  /** The bits of the exponent and of the fraction, for one element of a floating-point type. */
  private record Bits(int bytes, long exponent, long fraction) {
    /** Repeats a pattern for every element in eight bytes. */
    long spread(long pattern) {
      long all = 0;
      for (int shift = 0; shift < Long.SIZE; shift += Byte.SIZE * bytes) {
        all |= pattern << shift;
      }
      return all;
    }
  }

  private static final Map<String, Bits> TYPES =
      Map.of(
          "F16", new Bits(2, 0x7C00, 0x3FF),
          "F32", new Bits(4, 0x7F80_0000, 0x7F_FFFF),
          "F64", new Bits(8, 0x7FF0_0000_0000_0000L, 0xF_FFFF_FFFF_FFFFL));

  private final LiveShard shard;
  private final ByteSink next;
  private final long[] words = new long[1024];
  private int index;
  private long position;
  private long element;
  private boolean diverged;

  FiniteCheck(LiveShard shard, ByteSink next) {
    this.shard = shard;
    this.next = next;
  }

  boolean diverged() {
    return diverged;
  }

  @Override
  public void accept(ByteBuffer bytes) throws IOException {
    for (int at = bytes.position(); at < bytes.limit(); ) {
      while (position == shard.file().tensors().get(index).bytes()) {
        index++;
        position = 0;
      }
      TensorInfo entry = shard.file().tensors().get(index);
      int length =
          (int) Math.min(Math.min(PIECE_BYTES, bytes.limit() - at), entry.bytes() - position);
      next.accept(bytes.slice(at, length));
      Bits bits = TYPES.get(entry.dtype());
      if (bits != null && !diverged) {
        look(bytes.slice(at, length).order(ByteOrder.LITTLE_ENDIAN), bits);
      }
      position += length;
      at += length;
    }
  }

  private void look(ByteBuffer piece, Bits bits) {
    if (position % bits.bytes() == 0 && !mayHaveFullExponent(piece.asLongBuffer(), bits)) {
      piece.position(piece.limit() - piece.limit() % Long.BYTES);
    }
    // Masks hold infinities on purpose, so only what is trained must be without them.
    boolean trained = shard.tensors().get(index).changesOnlyInStep();
    while (piece.hasRemaining()) {
      int place = (int) ((position + piece.position()) % bits.bytes());
      element =
          (place == 0 ? 0 : element) | (Byte.toUnsignedLong(piece.get()) << (Byte.SIZE * place));
      if (place == bits.bytes() - 1 && (element & bits.exponent()) == bits.exponent()) {
        diverged |= trained || (element & bits.fraction()) != 0;
      }
    }
  }

  /** Adding one to an exponent carries into the sign only if all its bits are set. */
  private boolean mayHaveFullExponent(LongBuffer source, Bits bits) {
    long exponents = bits.spread(bits.exponent());
    long ones = bits.spread(Long.lowestOneBit(bits.exponent()));
    long sums = 0;
    while (source.hasRemaining()) {
      int count = Math.min(words.length, source.remaining());
      source.get(words, 0, count);
      for (int i = 0; i < count; i++) {
        sums |= (words[i] & exponents) + ones;
      }
    }
    return (sums & ~exponents) != 0;
  }
}
