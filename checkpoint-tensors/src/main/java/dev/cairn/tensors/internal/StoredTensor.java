package dev.cairn.tensors.internal;

import dev.cairn.tensors.MalformedTensorsException;
import dev.cairn.tensors.Region;
import dev.cairn.tensors.TensorInfo;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;
import java.util.Objects;
import java.util.Optional;
import java.util.function.UnaryOperator;
import java.util.stream.IntStream;

/**
 * A tensor, and the slices that it is put together from.
 *
 * @param pieces parts of the slices that have every element exactly once
 * @param overlaps the parts of slices that a piece of another slice has too
 */
public record StoredTensor(TensorInfo info, List<Piece> pieces, List<Overlap> overlaps) {
  /** Slices that are scattered at random could otherwise take any amount of time and memory. */
  private static final int MOST_PIECES = 20_000;

  /** A region, and the slice that it lies in. */
  public record Piece(Slice slice, Region region) {}

  /** A piece, and another slice that must have the same bytes there. */
  record Overlap(Piece piece, Slice other) {}

  /** Puts the slices of one name together, and throws if they do not make a whole. */
  static StoredTensor of(List<Slice> slices, Object place) throws MalformedTensorsException {
    try {
      TensorInfo info = infoOf(slices);
      Slice first = slices.get(0);
      if (slices.size() == 1 && first.region().shape().equals(info.shape())) {
        return new StoredTensor(info, List.of(new Piece(first, first.region())), List.of());
      }
      return cover(info, slices);
    } catch (IllegalArgumentException e) {
      throw new MalformedTensorsException("In %s, %s".formatted(place, e.getMessage()));
    }
  }

  private static TensorInfo infoOf(List<Slice> slices) {
    Slice first = slices.get(0);
    long[] extent = new long[first.region().shape().size()];
    Slice stating =
        slices.stream().filter(slice -> slice.globalShape() != null).findFirst().orElse(first);
    for (Slice slice : slices) {
      if (!slice.dtype().equals(stating.dtype())
          || slice.region().shape().size() != extent.length
          || (slice.globalShape() != null
              && !Objects.equals(slice.globalShape(), stating.globalShape()))) {
        throw new IllegalArgumentException(
            "%s is %s, but %s"
                .formatted(
                    first.name(),
                    describe(slice.equals(stating) ? first : stating),
                    describe(slice)));
      }
      Arrays.setAll(extent, axis -> Math.max(extent[axis], Regions.end(slice.region(), axis)));
    }
    List<Long> stated = stating.globalShape();
    if (stated == null) {
      return TensorInfo.of(first.name(), first.dtype(), extent);
    } else if (stated.size() != extent.length
        || IntStream.range(0, extent.length).anyMatch(axis -> extent[axis] > stated.get(axis))) {
      throw new IllegalArgumentException(
          "%s has the shape %s, but slices that reach to %s"
              .formatted(first.name(), stated, Arrays.toString(extent)));
    }
    return new TensorInfo(first.name(), first.dtype(), stated);
  }

  private static String describe(Slice slice) {
    return "%s %s in %s"
        .formatted(
            slice.dtype(),
            Objects.requireNonNullElse(slice.globalShape(), slice.region().shape()),
            slice.file());
  }

  /** Larger slices come first, so that one which lies inside another gives no piece. */
  private static StoredTensor cover(TensorInfo info, List<Slice> slices) {
    List<Slice> largestFirst =
        slices.stream()
            .sorted(Comparator.comparingLong(slice -> -slice.region().elements()))
            .toList();
    if (info.elements() == 0) {
      return new StoredTensor(info, List.of(new Piece(slices.get(0), info.whole())), List.of());
    }
    List<Piece> pieces = new ArrayList<>();
    List<Overlap> overlaps = new ArrayList<>();
    List<Region> holes = List.of(info.whole());
    for (Slice slice : largestFirst) {
      int earlier = pieces.size();
      List<Region> left = new ArrayList<>();
      long taken = 0;
      for (Region hole : holes) {
        Optional<Region> filled = Regions.intersection(hole, slice.region());
        left.addAll(filled.map(part -> Regions.minus(hole, part)).orElse(List.of(hole)));
        filled.ifPresent(part -> pieces.add(new Piece(slice, part)));
        taken += filled.map(Region::elements).orElse(0L);
      }
      holes = left;
      for (Piece piece :
          taken < slice.region().elements() ? pieces.subList(0, earlier) : List.<Piece>of()) {
        Regions.intersection(piece.region(), slice.region())
            .ifPresent(
                shared -> overlaps.add(new Overlap(new Piece(piece.slice(), shared), slice)));
      }
      if (holes.size() + pieces.size() + overlaps.size() > MOST_PIECES) {
        throw new IllegalArgumentException(
            "the slices of %s cut it into more than %s pieces".formatted(info.name(), MOST_PIECES));
      }
    }
    if (!holes.isEmpty()) {
      throw new IllegalArgumentException(
          "no slice holds %s%s, of the shape %s"
              .formatted(info.name(), holes.get(0), info.shape()));
    } else if (info.elementBits() % Byte.SIZE != 0
        && largestFirst.stream().anyMatch(slice -> !slice.region().equals(info.whole()))) {
      throw new IllegalArgumentException(
          "%s is of %s, whose elements are not whole bytes, so it cannot be sliced"
              .formatted(info.name(), info.dtype()));
    }
    return new StoredTensor(info, pieces, overlaps);
  }

  /**
   * Returns this in a form that can be cut into regions. Elements that are not whole bytes become
   * one row of bytes.
   */
  public StoredTensor addressable() {
    if (info.elementBits() % Byte.SIZE == 0) {
      return this;
    }
    TensorInfo bytes = Batches.addressable(info);
    UnaryOperator<Slice> flat =
        slice ->
            new Slice(
                bytes.name(),
                bytes.dtype(),
                bytes.whole(),
                bytes.shape(),
                slice.file(),
                slice.position());
    Piece all = new Piece(flat.apply(pieces.get(0).slice()), bytes.whole());
    return new StoredTensor(
        bytes,
        List.of(all),
        overlaps.stream().map(overlap -> new Overlap(all, flat.apply(overlap.other()))).toList());
  }
}
