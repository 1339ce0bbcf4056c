package dev.cairn.internal.commit;

import dev.cairn.internal.shared.SafetensorsHeader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** Looks for a NaN in consecutive bytes of a safetensors file, eight at a time. */
final class NanScan {
  /**
   * One kind of number, repeated to fill a word. Adding {@code lift} to a magnitude carries into
   * the sign's place exactly if the number is NaN.
   */
  private record Lanes(long signs, long lift) {
    static Lanes of(int bits, long greatestNumber) {
      long ones = bits == Long.SIZE ? 1 : Long.divideUnsigned(-1, (1L << bits) - 1);
      long sign = 1L << (bits - 1);
      return new Lanes(ones * sign, ones * (sign - 1 - greatestNumber));
    }

    long nansIn(long word) {
      return ((word & ~signs) + lift) & signs;
    }
  }

  private static final Map<String, Lanes> TYPES =
      Map.of(
          "F8_E4M3", Lanes.of(8, 0x7E),
          "F8_E5M2", Lanes.of(8, 0x7C),
          "F16", Lanes.of(16, 0x7C00),
          "BF16", Lanes.of(16, 0x7F80),
          "F32", Lanes.of(32, 0x7F80_0000L),
          "F64", Lanes.of(64, 0x7FF0_0000_0000_0000L));

  private final List<SafetensorsHeader.Tensor> tensors;
  private int index;
  private long position;

  /** The bytes so far of a word that is not complete. Zeros for the others never make a NaN. */
  private long partial;

  /** Starts at a position in the file. */
  NanScan(SafetensorsHeader header, long start) {
    tensors = header.tensors();
    position = start - header.dataStart();
  }

  /** Returns the name of a tensor that has a NaN in these next bytes. Their position stays. */
  Optional<String> next(ByteBuffer next) {
    ByteBuffer bytes = next.slice().order(ByteOrder.LITTLE_ENDIAN);
    long start = position;
    position += bytes.limit();
    for (; index < tensors.size(); index++, partial = 0) {
      SafetensorsHeader.Tensor tensor = tensors.get(index);
      long end = tensor.offset() + tensor.size();
      long from = Math.max(start, tensor.offset());
      long to = Math.min(position, end);
      Lanes lanes = TYPES.get(tensor.dtype());
      // A scalar is no weight, and may use NaN for "not set yet".
      if (lanes != null
          && from < to
          && !tensor.shape().isEmpty()
          && hasNan(
              lanes, bytes, (int) (from - start), (int) (to - start), from - tensor.offset())) {
        return Optional.of(tensor.name());
      } else if (end > position) {
        break;
      }
    }
    return Optional.empty();
  }

  private boolean hasNan(Lanes lanes, ByteBuffer bytes, int from, int to, long offset) {
    int skew = (int) (offset % Long.BYTES);
    int first = Math.min(to, from + (Long.BYTES - skew) % Long.BYTES);
    int words = (to - first) / Long.BYTES;
    long nans = lanes.nansIn(addToPartial(bytes, from, first, skew));
    for (int word = 0; word < words; word++) {
      nans |= lanes.nansIn(bytes.getLong(first + word * Long.BYTES));
    }
    if ((offset + first - from) % Long.BYTES == 0) {
      partial = 0;
    }
    return (nans | lanes.nansIn(addToPartial(bytes, first + words * Long.BYTES, to, 0))) != 0;
  }

  private long addToPartial(ByteBuffer bytes, int from, int to, int skew) {
    for (int at = from; at < to; at++) {
      partial |= (bytes.get(at) & 0xFFL) << (Byte.SIZE * (skew + at - from));
    }
    return partial;
  }
}
