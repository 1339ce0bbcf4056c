package dev.cairn.internal.shared;

import java.util.Map;
import org.jspecify.annotations.Nullable;

/**
 * One kind of number, repeated to fill a word. Adding {@code lift} to a magnitude carries into the
 * sign's place exactly if the number is one of those that are looked for.
 */
public record FloatLanes(long signs, long lift) {
  private static final String WITHOUT_INFINITY = "F8_E4M3";
  private static final Map<String, FloatLanes> NANS =
      Map.ofEntries(
          Map.entry(WITHOUT_INFINITY, above(8, 0x7E)),
          Map.entry("F8_E5M2", above(8, 0x7C)),
          Map.entry("F16", above(16, 0x7C00)),
          Map.entry("BF16", above(16, 0x7F80)),
          Map.entry("F32", above(32, 0x7F80_0000L)),
          Map.entry("F64", above(64, 0x7FF0_0000_0000_0000L)));

  private static FloatLanes above(int bits, long greatestNumber) {
    long ones = bits == Long.SIZE ? 1 : Long.divideUnsigned(-1, (1L << bits) - 1);
    long sign = 1L << (bits - 1);
    return new FloatLanes(ones * sign, ones * (sign - 1 - greatestNumber));
  }

  /** Returns what finds NaN in a safetensors type, or null if that has none. */
  public static @Nullable FloatLanes nans(String dtype) {
    return NANS.get(dtype);
  }

  /** Returns what finds infinities too. */
  public static @Nullable FloatLanes notFinite(String dtype) {
    FloatLanes nans = nans(dtype);
    return nans == null || dtype.equals(WITHOUT_INFINITY)
        ? nans
        : new FloatLanes(nans.signs, nans.lift + Long.rotateLeft(nans.signs, 1));
  }

  /** Returns zero unless a word has such a number. Zeros in unused lanes never count. */
  public long in(long word) {
    return ((word & ~signs) + lift) & signs;
  }
}
