package dev.cairn.internal.commit;

import dev.cairn.internal.shared.FloatLanes;
import dev.cairn.internal.shared.SafetensorsHeader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.List;
import java.util.Optional;

/** Looks for a NaN in consecutive bytes of a safetensors file, eight at a time. */
final class NanScan {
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
      FloatLanes lanes = FloatLanes.nans(tensor.dtype());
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

  private boolean hasNan(FloatLanes lanes, ByteBuffer bytes, int from, int to, long offset) {
    int skew = (int) (offset % Long.BYTES);
    int first = Math.min(to, from + (Long.BYTES - skew) % Long.BYTES);
    int words = (to - first) / Long.BYTES;
    long nans = lanes.in(addToPartial(bytes, from, first, skew));
    for (int word = 0; word < words; word++) {
      nans |= lanes.in(bytes.getLong(first + word * Long.BYTES));
    }
    if ((offset + first - from) % Long.BYTES == 0) {
      partial = 0;
    }
    return (nans | lanes.in(addToPartial(bytes, first + words * Long.BYTES, to, 0))) != 0;
  }

  private long addToPartial(ByteBuffer bytes, int from, int to, int skew) {
    for (int at = from; at < to; at++) {
      partial |= (bytes.get(at) & 0xFFL) << (Byte.SIZE * (skew + at - from));
    }
    return partial;
  }
}
