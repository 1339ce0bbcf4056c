package dev.cairn.tensors;

import dev.cairn.Run;
import dev.cairn.SaveResult;
import dev.cairn.tensors.internal.FileNames;
import dev.cairn.tensors.internal.SlicePlan;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;
import java.util.concurrent.CompletionStage;

/**
 * Saves tensors that no rank holds whole. Each rank gives its own parts, and any number of ranks
 * can read them back with {@link Tensors}, along any axis. The files are those of PyTorch DCP's
 * {@code HuggingFaceStorageWriter}.
 *
 * <pre>{@code
 * TensorInfo table = TensorInfo.of("table", "F32", 1_000_000, 64);
 * Region rows = table.whole().split(0, ranks.rank(), ranks.worldSize());
 * Slices.of(List.of(new TensorPart(table, rows, buffer))).saveOnAllRanks(run, step, draft -> {});
 * }</pre>
 *
 * <p>Before anything is written, the ranks check together that their parts make up whole tensors.
 * Parts may overlap if they have the same bytes there, and one that lies wholly in another's, such
 * as a replicated tensor, is written only once. Immutable.
 */
public final class Slices {
  private final SortedMap<String, List<TensorPart>> families;

  private Slices(SortedMap<String, List<TensorPart>> families) {
    this.families = families;
  }

  /** Returns this rank's parts of the family {@code model}, which may be none. */
  public static Slices of(List<TensorPart> parts) {
    return new Slices(new TreeMap<>()).and(FileNames.MODEL, parts);
  }

  /**
   * Returns these slices and those of another family, such as {@code optimizer}. All ranks must
   * name the same families.
   *
   * @throws IllegalArgumentException if the family is there already, or cannot name files
   */
  public Slices and(String family, List<TensorPart> parts) {
    SortedMap<String, List<TensorPart>> more = new TreeMap<>(families);
    if (more.put(FileNames.checkFamily(family), List.copyOf(parts)) != null) {
      throw new IllegalArgumentException("The family " + family + " has its slices already");
    }
    return new Slices(more);
  }

  /**
   * Commits the slices of all ranks as one checkpoint, with the outcomes of {@link
   * Run#saveOnAllRanks}.
   *
   * @param rest adds this rank's other files, labels and metrics
   * @throws MalformedTensorsException on every rank, naming the tensor and the range, if the parts
   *     leave a hole or disagree. Nothing was written.
   */
  public SaveResult saveOnAllRanks(Run run, long step, Run.Writer rest) throws IOException {
    return run.saveOnAllRanks(step, agree(run, rest));
  }

  /**
   * Checks the slices, and then saves them as {@link Run#saveInBackgroundOnAllRanks} does. The
   * buffers must not change until that has ended.
   */
  public CompletionStage<SaveResult> saveInBackgroundOnAllRanks(Run run, long step, Run.Writer rest)
      throws IOException {
    return run.saveInBackgroundOnAllRanks(step, agree(run, rest));
  }

  private Run.Writer agree(Run run, Run.Writer rest) throws IOException {
    List<Run.Writer> writers = new ArrayList<>();
    for (Map.Entry<String, List<TensorPart>> family : families.entrySet()) {
      List<TensorPart> parts = family.getValue();
      List<SlicePlan.Offer> offers =
          parts.stream()
              .map(part -> new SlicePlan.Offer(part.tensor(), part.region(), false))
              .toList();
      SlicePlan plan = new SlicePlan(run, families.keySet(), family.getKey(), offers, parts::get);
      SlicePlan.Content content =
          (file, places, out) -> {
            for (int place : places) {
              out.write(parts.get(place).buffer());
            }
          };
      writers.add(draft -> plan.writeTo(draft, content));
    }
    return draft -> {
      draft.format("safetensors");
      for (Run.Writer writer : writers) {
        writer.write(draft);
      }
      rest.write(draft);
    };
  }
}
