package dev.cairn.tensors.internal.handover;

import static java.util.Objects.requireNonNull;

import dev.cairn.Draft;
import dev.cairn.Ranks;
import dev.cairn.Run;
import dev.cairn.tensors.ShardLayout;
import dev.cairn.tensors.TensorInfo;
import dev.cairn.tensors.internal.SlicePlan;
import dev.cairn.tensors.internal.handover.HeldFamily.Kind;
import dev.cairn.tensors.internal.handover.HeldFamily.Part;
import dev.cairn.tensors.internal.handover.HeldFamily.Role;
import java.io.IOException;
import java.nio.channels.WritableByteChannel;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;

/** Which of a script's tensors this rank writes, where they lie in a snapshot, and their files. */
public final class SnapshotLayout {
  private static final long MAX_SHARD_BYTES = 5_000_000_000L;
  private static final int ALIGNMENT = 64;

  /** A part, and its place in a snapshot. */
  record Placed(Part part, long offset) {}

  /** Puts a file's parts into a draft. */
  interface Content {
    boolean reuse(String file, List<Placed> parts, Draft draft) throws IOException;

    void write(String file, List<Placed> parts, WritableByteChannel out) throws IOException;
  }

  private record Sliced(SlicePlan plan, List<Placed> parts) {}

  private final ShardLayout whole;
  private final ShardLayout own = new ShardLayout(Ranks.single(), MAX_SHARD_BYTES);
  private final List<Sliced> sliced = new ArrayList<>();

  /** The parts that this rank writes, by family and name. */
  private final Map<List<String>, Placed> placed = new HashMap<>();

  private long end;

  /**
   * Agrees on the files with the other ranks. Every rank must call it.
   *
   * @param start where the first tensor may lie
   */
  public SnapshotLayout(Run run, List<HeldFamily> families, long start) throws IOException {
    whole = new ShardLayout(run.ranks(), MAX_SHARD_BYTES);
    end = start;
    Set<String> slicedNames = new TreeSet<>();
    families.stream()
        .filter(each -> each.kind() == Kind.SLICED)
        .forEach(each -> slicedNames.add(each.name()));
    for (HeldFamily family : families) {
      if (family.kind() == Kind.SLICED) {
        addSlices(run, slicedNames, family);
      } else {
        addWhole(family.kind() == Kind.OWN ? own : whole, family);
      }
    }
  }

  private void addWhole(ShardLayout layout, HeldFamily family) {
    Map<TensorInfo, Part> parts = new HashMap<>();
    family.parts().forEach(part -> parts.put(part.tensor(), part));
    layout.add(
        family.name(),
        family.parts().stream().map(Part::tensor).toList(),
        Map.of(),
        tensor -> requireNonNull(parts.get(tensor)).replicated(),
        tensor -> requireNonNull(parts.get(tensor)).role() == Role.FROZEN);
    layout.ownShards().stream()
        .filter(shard -> shard.family().equals(family.name()))
        .flatMap(shard -> shard.tensors().stream())
        .forEach(tensor -> place(family, requireNonNull(parts.get(tensor))));
  }

  private void addSlices(Run run, Set<String> names, HeldFamily family) throws IOException {
    List<SlicePlan.Offer> offers =
        family.parts().stream()
            .map(
                part ->
                    new SlicePlan.Offer(part.tensor(), part.region(), part.role() == Role.FROZEN))
            .toList();
    SlicePlan plan =
        new SlicePlan(
            run,
            names,
            family.name(),
            offers,
            overlapping -> {
              throw new IllegalArgumentException(
                  "The ranks' parts of %s in %s overlap"
                      .formatted(offers.get(overlapping).tensor().name(), family.name()));
            });
    sliced.add(new Sliced(plan, family.parts().stream().map(part -> place(family, part)).toList()));
  }

  private Placed place(HeldFamily family, Part part) {
    Placed next = new Placed(part, end + Math.floorMod(-end, ALIGNMENT));
    end = next.offset() + part.bytes();
    placed.put(List.of(family.name(), part.tensor().name()), next);
    return next;
  }

  /** Returns where a part lies in a snapshot, or -1 if another rank writes it. */
  public long offsetOf(HeldFamily family, Part part) {
    Placed found = placed.get(List.of(family.name(), part.tensor().name()));
    return found == null ? -1 : found.offset();
  }

  /** Returns the size of a snapshot. */
  public long bytes() {
    return end;
  }

  void writeTo(Draft draft, Content content) throws IOException {
    ShardLayout.Content shards =
        new ShardLayout.Content() {
          @Override
          public void write(ShardLayout.Shard shard, WritableByteChannel out) throws IOException {
            content.write(shard.file(), partsOf(shard), out);
          }

          @Override
          public boolean reuse(ShardLayout.Shard shard, Draft into) throws IOException {
            return content.reuse(shard.file(), partsOf(shard), into);
          }
        };
    whole.writeTo(draft, shards);
    own.writeTo(draft, shards);
    for (Sliced family : sliced) {
      family.plan().writeTo(draft, slices(family.parts(), content));
    }
  }

  private List<Placed> partsOf(ShardLayout.Shard shard) {
    return shard.tensors().stream()
        .map(tensor -> requireNonNull(placed.get(List.of(shard.family(), tensor.name()))))
        .toList();
  }

  private static SlicePlan.Content slices(List<Placed> all, Content content) {
    return new SlicePlan.Content() {
      @Override
      public void write(String file, List<Integer> parts, WritableByteChannel out)
          throws IOException {
        content.write(file, parts.stream().map(all::get).toList(), out);
      }

      @Override
      public boolean reuse(String file, List<Integer> parts, Draft draft) throws IOException {
        return content.reuse(file, parts.stream().map(all::get).toList(), draft);
      }
    };
  }
}
