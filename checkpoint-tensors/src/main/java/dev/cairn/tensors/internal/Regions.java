package dev.cairn.tensors.internal;

import dev.cairn.tensors.Region;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;

/** The geometry of regions of one tensor. */
final class Regions {
  private Regions() {}

  /** Returns the elements that both have, if there are any. */
  static Optional<Region> intersection(Region one, Region other) {
    int axes = one.shape().size();
    for (int axis = 0; axis < axes; axis++) {
      if (Math.max(start(one, axis), start(other, axis))
          >= Math.min(end(one, axis), end(other, axis))) {
        return Optional.empty();
      }
    }
    Region common = one;
    for (int axis = 0; axis < axes; axis++) {
      common =
          with(
              common,
              axis,
              Math.max(start(one, axis), start(other, axis)),
              Math.min(end(one, axis), end(other, axis)));
    }
    return Optional.of(common);
  }

  /** Returns what is left of a region without a part of it, as regions that do not overlap. */
  static List<Region> minus(Region whole, Region part) {
    List<Region> rest = new ArrayList<>();
    Region left = whole;
    for (int axis = 0; axis < whole.shape().size(); axis++) {
      if (start(left, axis) < start(part, axis)) {
        rest.add(with(left, axis, start(left, axis), start(part, axis)));
      }
      if (end(part, axis) < end(left, axis)) {
        rest.add(with(left, axis, end(part, axis), end(left, axis)));
      }
      left = with(left, axis, start(part, axis), end(part, axis));
    }
    return rest;
  }

  static long start(Region region, int axis) {
    return region.offsets().get(axis);
  }

  static long end(Region region, int axis) {
    return region.offsets().get(axis) + region.shape().get(axis);
  }

  private static Region with(Region region, int axis, long start, long end) {
    if (start == start(region, axis) && end == end(region, axis)) {
      return region;
    }
    List<Long> offsets = new ArrayList<>(region.offsets());
    List<Long> shape = new ArrayList<>(region.shape());
    offsets.set(axis, start);
    shape.set(axis, end - start);
    return new Region(offsets, shape);
  }
}
