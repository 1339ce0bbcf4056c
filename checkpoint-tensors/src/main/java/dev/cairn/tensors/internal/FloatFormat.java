package dev.cairn.tensors.internal;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.Optional;

/** The floating-point types that can be converted, with the rounding of PyTorch. */
public enum FloatFormat {
  BF16(2, 0x1.FFp127f),
  F16(2, 65_520),
  F32(4, Float.POSITIVE_INFINITY),
  F64(8, Float.NaN);

  public final int bytes;

  /** The least float that is rounded to infinity. */
  private final float tooLarge;

  FloatFormat(int bytes, float tooLarge) {
    this.bytes = bytes;
    this.tooLarge = tooLarge;
  }

  public static Optional<FloatFormat> of(String dtype) {
    return Arrays.stream(values()).filter(format -> format.name().equals(dtype)).findAny();
  }

  /** Reads the element at a byte of a little-endian buffer. */
  public double get(ByteBuffer in, int at) {
    if (this == F32) {
      return in.getFloat(at);
    } else if (this == BF16) {
      return Float.intBitsToFloat(in.getShort(at) << 16);
    }
    return this == F16 ? fromHalf(in.getShort(at)) : in.getDouble(at);
  }

  /**
   * Rounds to the nearest, and a tie to even. As in PyTorch, a double becomes a float first.
   *
   * @throws IOException if a finite value would become infinite
   */
  public void put(ByteBuffer out, int at, double value, String tensor) throws IOException {
    if (Math.abs((float) value) >= tooLarge && Double.isFinite(value)) {
      throw new IOException(
          "%s has the value %s, which is too large for %s and would become infinite. Use %s, or leave that tensor out"
              .formatted(
                  tensor,
                  value,
                  this,
                  this == F16 && Math.abs(value) < BF16.tooLarge ? "BF16 or F32" : "a wider type"));
    } else if (this == F32) {
      out.putFloat(at, (float) value);
    } else if (this == F64) {
      out.putDouble(at, value);
    } else {
      out.putShort(at, this == BF16 ? toBrain((float) value) : toHalf((float) value));
    }
  }

  private static short toBrain(float value) {
    int bits = Float.floatToRawIntBits(value);
    return (short) (Float.isNaN(value) ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
  }

  private static float fromHalf(short half) {
    int exponent = (half >> 10) & 0x1F;
    int fraction = half & 0x3FF;
    float magnitude =
        exponent == 0
            ? fraction * 0x1p-24f
            : Float.intBitsToFloat(
                (exponent == 0x1F ? 0xFF : exponent + 112) << 23 | fraction << 13);
    return Float.intBitsToFloat((half & 0x8000) << 16 | Float.floatToRawIntBits(magnitude));
  }

  private static short toHalf(float value) {
    int sign = (Float.floatToRawIntBits(value) >>> 16) & 0x8000;
    if (Float.isNaN(value)) {
      return (short) (sign | 0x7E00);
    }
    // A significand that rounds up to 2048 carries into the exponent, and from there to infinity.
    int exponent = Math.max(-14, Math.min(16, Math.getExponent(value)));
    double significand =
        Math.rint(Math.abs(value) * (double) Float.intBitsToFloat((137 - exponent) << 23));
    return (short) (sign | (int) Math.min(0x7C00, ((exponent + 14) << 10) + significand));
  }
}
