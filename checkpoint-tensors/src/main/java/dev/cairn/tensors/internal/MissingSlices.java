package dev.cairn.tensors.internal;

import dev.cairn.tensors.MalformedTensorsException;
import java.io.IOException;
import java.util.Collection;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;

/**
 * Looks for signs that a file of slices is missing, where nothing lists the files. PyTorch DCP
 * records no shapes either, so the tensors would merely seem shorter, or fewer.
 */
final class MissingSlices {
  private final TensorFiles files;
  private final FileNames family;
  private final int count;

  /** The numbers of each rank's files. */
  private final TreeMap<Integer, Set<Integer>> numbers = new TreeMap<>();

  /** The sets of several ranks that hold one tensor between them. */
  private final Set<NavigableSet<Integer>> teams = new HashSet<>();

  /** The numbers of each rank's files that have a matrix of unknown shape. */
  private final Map<Integer, Set<Integer>> matrices = new TreeMap<>();

  /** Takes the names of one family's files of slices, and what they hold. */
  MissingSlices(TensorFiles files, Set<String> names, Collection<List<Slice>> tensors) {
    FileNames.Parsed kind = FileNames.parse(names.iterator().next()).orElseThrow();
    this.files = files;
    this.family = new FileNames(kind.family());
    this.count = kind.count();
    names.forEach(name -> add(numbers, name));
    for (List<Slice> slices : tensors) {
      NavigableSet<Integer> team = new TreeSet<>();
      for (Slice slice : slices) {
        team.add(FileNames.rankOf(slice.file()));
        if (slice.globalShape() == null && slice.region().shape().size() > 1) {
          add(matrices, slice.file());
        }
      }
      if (team.size() > 1) {
        teams.add(team);
      }
    }
  }

  private static void add(Map<Integer, Set<Integer>> byRank, String file) {
    byRank
        .computeIfAbsent(FileNames.rankOf(file), rank -> new TreeSet<>())
        .add(FileNames.numberOf(file));
  }

  void refuse() throws IOException {
    refuseGapInRanks();
    refuseGapInNumbers();
    refuseUnevenTeams();
    refuseFewerRanksThanOtherFamilies();
  }

  /** A rank with nothing to write leaves no file. A tensor that goes on past the gap shows that. */
  private void refuseGapInRanks() throws IOException {
    int expected = 0;
    for (int rank : numbers.keySet()) {
      int gap = expected;
      if (rank > gap && teams.stream().noneMatch(t -> t.first() < gap && t.last() > gap)) {
        throw missing(gap, 1, "a later rank has a file");
      }
      expected = rank + 1;
    }
  }

  private void refuseGapInNumbers() throws IOException {
    Set<Integer> all = new HashSet<>();
    numbers.values().forEach(all::addAll);
    for (int number = 1; number <= count; number++) {
      if (!all.contains(number)) {
        throw missing(numbers.firstKey(), number, "the names count " + count + " files");
      }
    }
  }

  /**
   * DCP puts a tensor's slices under one number. Vectors are often not sliced, so prove nothing.
   */
  private void refuseUnevenTeams() throws IOException {
    for (NavigableSet<Integer> team : teams) {
      Set<Integer> shared = new TreeSet<>();
      team.forEach(rank -> shared.addAll(matrices.getOrDefault(rank, Set.of())));
      shared.removeAll(numbers.getOrDefault(team.last(), Set.of()));
      if (!shared.isEmpty()) {
        throw missing(
            team.last(),
            shared.iterator().next(),
            "the ranks with which it shares tensors have a file of that number");
      }
    }
  }

  private void refuseFewerRanksThanOtherFamilies() throws IOException {
    int last = numbers.lastKey();
    if (matrices.containsKey(last) && teams.stream().anyMatch(team -> team.last() == last)) {
      for (String other : files.namesIn("")) {
        if (FileNames.rankOf(other) > last) {
          throw missing(last + 1, 1, "there is " + other);
        }
      }
    }
  }

  private MalformedTensorsException missing(int rank, int number, String evidence) {
    return new MalformedTensorsException(
        ("%s is missing from %s, although %s. Tensors would be absent or too short. Store the"
                + " checkpoint again with every rank's files. If that rank had nothing to write"
                + " there, add a safetensors file of that name with no tensors")
            .formatted(family.slices(rank, number, count), files, evidence));
  }
}
