package dev.cairn.djl.internal.tensors;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.Arrays;
import java.util.List;
import java.util.Optional;

/** The floating-point types of safetensors files, and conversions that round as PyTorch's do. */
enum FloatFormat {
  BF16(2),
  F16(2),
  F32(4),
  F64(8);

  /** A checkpoint is fetched in whole blocks, so much smaller reads would fetch each many times. */
  private static final int CHUNK_BYTES = 8 << 20;

  private final int bytes;

  FloatFormat(int bytes) {
    this.bytes = bytes;
  }

  static Optional<FloatFormat> of(String dtype) {
    return Arrays.stream(values()).filter(format -> format.name().equals(dtype)).findAny();
  }

  boolean holdsEveryValueOf(FloatFormat other) {
    return this == other || bytes > other.bytes;
  }

  /** Returns the elements of a source of another type, in this one. */
  ByteSource from(FloatFormat stored, ByteSource source) {
    return (offset, buffers) -> {
      long next = offset / bytes * stored.bytes;
      long end =
          next + buffers.stream().mapToLong(ByteBuffer::remaining).sum() / bytes * stored.bytes;
      ByteBuffer chunk = ByteBuffer.allocate((int) Math.min(CHUNK_BYTES, end - next));
      chunk.order(ByteOrder.LITTLE_ENDIAN).limit(0);
      for (ByteBuffer buffer : buffers) {
        ByteBuffer out = buffer.duplicate().order(ByteOrder.LITTLE_ENDIAN);
        while (out.hasRemaining()) {
          if (!chunk.hasRemaining()) {
            chunk.clear().limit((int) Math.min(CHUNK_BYTES, end - next));
            source.read(next, List.of(chunk.duplicate()));
            next += chunk.limit();
          }
          put(out, stored.get(chunk));
        }
      }
    };
  }

  private double get(ByteBuffer in) {
    return switch (this) {
      case BF16 -> Float.intBitsToFloat(in.getShort() << 16);
      case F16 -> fromHalf(in.getShort());
      case F32 -> in.getFloat();
      case F64 -> in.getDouble();
    };
  }

  private void put(ByteBuffer out, double value) {
    switch (this) {
      case BF16 -> throw new IllegalArgumentException("No model holds bf16");
      case F16 -> out.putShort(toHalf((float) value));
      case F32 -> out.putFloat((float) value);
      case F64 -> out.putDouble(value);
    }
  }

  private static float fromHalf(short half) {
    int exponent = (half >> 10) & 0x1F;
    int fraction = half & 0x3FF;
    float magnitude =
        exponent == 0
            ? fraction * 0x1p-24f
            : Float.intBitsToFloat(
                (exponent == 0x1F ? 0xFF : exponent + 112) << 23 | fraction << 13);
    return half < 0 ? -magnitude : magnitude;
  }

  private static short toHalf(float value) {
    int sign = Float.floatToRawIntBits(value) < 0 ? 0x8000 : 0;
    if (Float.isNaN(value)) {
      return (short) (sign | 0x7E00);
    }
    // A significand that rounds up to 2048 carries into the exponent, and from there to infinity.
    int exponent = Math.max(-14, Math.min(16, Math.getExponent(value)));
    double significand = Math.rint(Math.scalb((double) Math.abs(value), 10 - exponent));
    return (short) (sign | (int) Math.min(0x7C00, ((exponent + 14) << 10) + significand));
  }
}
