package dev.cairn.tensors.internal;

import dev.cairn.tensors.TensorPart;
import java.nio.ByteBuffer;
import org.jspecify.annotations.Nullable;

/** Sums up how the values of one tensor differ, a chunk at a time. */
public final class TensorComparison {
  private boolean bytesDiffer;
  private double largest;
  private double squaredChange;
  private double squaredBefore;
  private long nanBefore;
  private long nanAfter;

  private interface Reader {
    double get(ByteBuffer bytes, int index);
  }

  private static @Nullable Reader readerOf(String dtype) {
    return switch (dtype) {
      case "F32" -> (bytes, i) -> bytes.getFloat(4 * i);
      case "F64" -> (bytes, i) -> bytes.getDouble(8 * i);
      case "F16" -> (bytes, i) -> FloatFormat.F16.get(bytes, 2 * i);
      case "BF16" -> (bytes, i) -> FloatFormat.BF16.get(bytes, 2 * i);
      case "I64" -> (bytes, i) -> (double) bytes.getLong(8 * i);
      case "I32" -> (bytes, i) -> bytes.getInt(4 * i);
      case "I16" -> (bytes, i) -> bytes.getShort(2 * i);
      case "I8" -> ByteBuffer::get;
      case "U32" -> (bytes, i) -> (double) Integer.toUnsignedLong(bytes.getInt(4 * i));
      case "U16" -> (bytes, i) -> Short.toUnsignedInt(bytes.getShort(2 * i));
      case "U8", "BOOL" -> (bytes, i) -> Byte.toUnsignedInt(bytes.get(i));
      default -> null;
    };
  }

  public static boolean isNumeric(String dtype) {
    return readerOf(dtype) != null;
  }

  public void add(TensorPart before, TensorPart after) {
    ByteBuffer oldBytes = before.buffer();
    ByteBuffer newBytes = after.buffer();
    bytesDiffer |= !oldBytes.equals(newBytes);
    Reader oldValues = readerOf(before.tensor().dtype());
    Reader newValues = readerOf(after.tensor().dtype());
    if (oldValues == null || newValues == null) {
      return;
    }
    for (int i = 0, count = (int) before.region().elements(); i < count; i++) {
      double old = oldValues.get(oldBytes, i);
      double now = newValues.get(newBytes, i);
      if (Double.isNaN(old) || Double.isNaN(now)) {
        nanBefore += Double.isNaN(old) ? 1 : 0;
        nanAfter += Double.isNaN(now) ? 1 : 0;
      } else if (old != now || Double.isFinite(old)) {
        // A mask's infinities, where they are unchanged, would make every sum NaN.
        double change = Math.abs(now - old);
        largest = Math.max(largest, change);
        squaredChange += change * change;
        squaredBefore += Double.isFinite(old) ? old * old : 0;
      }
    }
  }

  public boolean bytesDiffer() {
    return bytesDiffer;
  }

  public double largest() {
    return largest;
  }

  public double relative() {
    return squaredChange == 0 ? 0 : Math.sqrt(squaredChange / squaredBefore);
  }

  public long nanBefore() {
    return nanBefore;
  }

  public long nanAfter() {
    return nanAfter;
  }
}
